#include "base/id.h"

#include "base/cleanup.h"
#include "base/clock.h"

#include <string.h>
#include <sys/random.h>

void random_bytes(void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = getrandom((char *)buffer + done, size - done, 0);
        if (count < 0 && errno != EINTR)
            g_error("getrandom: %s", g_strerror(errno));
        done += count > 0 ? (size_t)count : 0;
    }
}

char *random_hex(size_t size)
{
    g_autofree uint8_t *bytes = g_malloc(size);
    random_bytes(bytes, size);
    return hex_encode(bytes, size);
}

char *hex_encode(const void *data, size_t size)
{
    static const char digits[] = "0123456789abcdef";
    const uint8_t *bytes = data;
    char *text = g_malloc0(2 * size + 1);
    for (size_t i = 0; i < size; i++) {
        text[2 * i] = digits[bytes[i] >> 4];
        text[2 * i + 1] = digits[bytes[i] & 15];
    }
    return text;
}

bool hex_decode(const char *text, void *ret_data, size_t size)
{
    if (!text || strlen(text) != 2 * size || strspn(text, "0123456789abcdef") != 2 * size)
        return false;
    uint8_t *bytes = ret_data;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(g_ascii_xdigit_value(text[2 * i]) * 16 +
                             g_ascii_xdigit_value(text[2 * i + 1]));
    return true;
}

/* Milliseconds above a 12-bit fraction, always rising (RFC 9562, section 6.2, method 3). */
static uint64_t next_tick(void)
{
    static GMutex lock;
    static uint64_t last;
    uint64_t now = (uint64_t)clock_now();
    uint64_t tick = (now / 1000) << 12 | (now % 1000) * 4096 / 1000;
    SCOPE_LOCK(&lock);
    last = MAX(tick, last + 1);
    return last;
}

char *id_new(const char *prefix)
{
    uint64_t tick = next_tick();
    uint64_t random = 0;
    random_bytes(&random, sizeof random);
    return g_strdup_printf("%s%08x-%04x-7%03x-%04x-%012" G_GINT64_MODIFIER "x", prefix,
                           (unsigned)(tick >> 28), (unsigned)(tick >> 12) & 0xffff,
                           (unsigned)tick & 0xfff, 0x8000 | (unsigned)(random >> 50),
                           random & 0xffffffffffff);
}

bool id_is_valid(const char *id, const char *prefix)
{
    if (!id || !g_str_has_prefix(id, prefix))
        return false;
    const char *uuid = id + strlen(prefix);
    return g_uuid_string_is_valid(uuid) && !strpbrk(uuid, "ABCDEF");
}
