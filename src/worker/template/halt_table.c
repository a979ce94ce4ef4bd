#include "worker/template/halt_table.h"

#define LENGTH_AT 4
#define CHECKSUM_AT 9

/* The header, and AML with its source beside it. */
/* clang-format off */
static const char table[] =
    "SSDT" "\0\0\0\0" "\x02" "\0" "SPACE " "HALT    " "\x01\0\0\0" "SPAC" "\x01\0\0\0"
    /* Firecracker's keyboard controller. */
    "\x5b\x80" "KBDR" "\x01\x0a\x64\x01"             /* OperationRegion(KBDR, SystemIO, 0x64, 1) */
    "\x5b\x81\x0b" "KBDR" "\x01" "KBDC" "\x08"       /* Field(KBDR, ByteAcc) {KBDC, 8} */
    /* The reset register of QEMU's microvm. */
    "\x5b\x80" "RSTR" "\x00\x0c\x02\x02\xa0\xfe\x01" /* ... (RSTR, SystemMemory, 0xfea00202, 1) */
    "\x5b\x81\x0b" "RSTR" "\x01" "RSTC" "\x08"       /* Field(RSTR, ByteAcc) {RSTC, 8} */
    "\x14\x1a" "_TTS" "\x01"                         /* Method(_TTS, 1) */
    "\xa0\x13\x93\x68\x0a\x05"                       /*   If (Arg0 == 5), the state "off" */
    "\x70\x0a\xfe" "KBDC"                            /*     KBDC = 0xfe */
    "\x70\x0a\x42" "RSTC";                           /*     RSTC = 0x42 */
/* clang-format on */

GByteArray *halt_table_new(void)
{
    G_STATIC_ASSERT(sizeof table <= G_MAXUINT8);
    GByteArray *bytes =
        g_byte_array_append(g_byte_array_new(), (const guint8 *)table, sizeof table - 1);
    bytes->data[LENGTH_AT] = (guint8)bytes->len;
    guint8 sum = 0;
    for (guint i = 0; i < bytes->len; i++)
        sum += bytes->data[i];
    bytes->data[CHECKSUM_AT] = (guint8)-sum;
    return bytes;
}
