#include "base/base64.h"

#include <string.h>

GBytes *base64_decode(const char *text, GError **error)
{
    size_t digits = strspn(text, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "+/");
    size_t padding = strspn(text + digits, "=");
    if (text[digits + padding] || padding > 2 || (digits + padding) % 4 != 0) {
        error_set(error, ERROR_INVALID, "the data is not standard, padded base64");
        return NULL;
    }
    gsize size = 0;
    guchar *bytes = g_base64_decode(text, &size);
    return g_bytes_new_take(bytes, size);
}
