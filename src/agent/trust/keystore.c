#include "agent/trust/keystore.h"

#include "agent/replace.h"
#include "agent/system.h"

#include <string.h>

#define BEGIN "-----BEGIN CERTIFICATE-----"
#define JKS_MAGIC 0xfeedfeed
#define JKS_VERSION 2
#define JKS_TRUSTED_CERTIFICATE 2
#define JKS_FRAME_SIZE 32 /* the header's 12 bytes and the checksum's 20 */
#define JKS_CHECKSUM_SIZE 20
#define DER_MIN_SIZE 128 /* which is also more than an entry's other fields take */

static uint8_t *put_number(uint8_t *out, uint64_t value, size_t size)
{
    while (size > 0)
        *out++ = (uint8_t)(value >> 8 * --size);
    return out;
}

static uint8_t *put_text(uint8_t *out, const char *text)
{
    return mempcpy(put_number(out, strlen(text), 2), text, strlen(text));
}

/* Up to the `-` of the closing line, skipping what is not a digit. */
static uint8_t *put_decoded(uint8_t *out, const char *text)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    static uint8_t values[256]; /* one more than each digit's */
    for (uint8_t i = 0; digits[i]; i++)
        values[(uint8_t)digits[i]] = i + 1;
    for (uint32_t bits = 0, count = 0; *text && *text != '-'; text++) {
        uint8_t value = values[(uint8_t)*text];
        if (!value)
            continue;
        bits = bits << 6 | (value - 1U);
        count += 6;
        if (count >= 8) {
            count -= 8;
            *out++ = (uint8_t)(bits >> count);
        }
    }
    return out;
}

/* Returns `out` itself for what cannot be a certificate, which would spoil the store. */
static uint8_t *put_entry(uint8_t *out, uint32_t number, const char *text)
{
    char alias[16];
    snprintf(alias, sizeof alias, "ca%u", number);
    uint8_t *at = put_text(put_number(out, JKS_TRUSTED_CERTIFICATE, 4), alias);
    uint8_t *size_field = put_text(put_number(at, 0, 8), "X.509");
    uint8_t *der = size_field + 4;
    uint8_t *end = put_decoded(der, text);
    size_t size = (size_t)(end - der);
    put_number(size_field, size, 4);
    bool is_whole = size >= DER_MIN_SIZE && der[0] == 0x30 && der[1] == 0x82 &&
                    size == 4 + ((size_t)der[2] << 8 | der[3]);
    return is_whole ? end : out;
}

bool keystore_write(const char *path, const char *bundle)
{
    auto_free uint8_t *store = malloc(JKS_FRAME_SIZE + DER_MIN_SIZE + 2 * strlen(bundle));
    if (!store)
        return false;
    uint8_t *count_field = put_number(put_number(store, JKS_MAGIC, 4), JKS_VERSION, 4);
    uint8_t *end = count_field + 4;
    uint32_t count = 0;
    for (const char *at = bundle; (at = strstr(at, BEGIN));) {
        at += strlen(BEGIN);
        uint8_t *next = put_entry(end, count, at);
        count += next != end;
        end = next;
    }
    put_number(count_field, count, 4);
    memset(end, 0, JKS_CHECKSUM_SIZE);
    return replace_file(path, store, (size_t)(end - store) + JKS_CHECKSUM_SIZE);
}
