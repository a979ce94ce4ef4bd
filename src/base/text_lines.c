#include "base/text_lines.h"

#include "base/file.h"

#include <string.h>

#define JSON_FILE_MAX ((size_t)1 << 20)
#define UTF8_MARK "\xef\xbb\xbf"

static char **split_utf8(const char *data, size_t size, GError **error)
{
    const char *end = NULL;
    bool is_valid = g_utf8_validate_len(data, size, &end);
    g_autofree char *valid = g_strndup(data, (size_t)(end - data));
    g_autoptr(GString) text = g_string_new(NULL);
    size_t line = 1;
    for (const char *at = valid + (g_str_has_prefix(valid, UTF8_MARK) ? 3 : 0); *at; at++) {
        if (*at == '\r' && at[1] == '\n')
            continue;
        bool ends_line = *at == '\r' || *at == '\n';
        g_string_append_c(text, ends_line ? '\n' : *at);
        line += ends_line;
    }
    if (is_valid)
        return g_strsplit(text->str, "\n", -1);
    error_set(error, ERROR_INVALID, "line %zu: this is not UTF-8 text; save the file as UTF-8",
              line);
    return NULL;
}

/* Not by iconv, whose modules the portable archive lacks. NULL if it is not valid text. */
static char *convert_utf16(const char *data, size_t size, size_t *ret_size)
{
    g_autofree gunichar2 *units = g_memdup2(data, size);
    glong count = (glong)(size / 2);
    for (glong i = 0; i < count; i++)
        units[i] = data[0] == '\xfe' ? GUINT16_FROM_BE(units[i]) : GUINT16_FROM_LE(units[i]);
    glong taken = 0;
    glong made = 0;
    g_autofree char *text = g_utf16_to_utf8(units, count, &taken, &made, NULL);
    if (!text || (size_t)taken * 2 != size)
        return NULL;
    *ret_size = (size_t)made;
    return g_steal_pointer(&text);
}

char **text_lines(const char *data, size_t size, GError **error)
{
    if (size < 2 || (memcmp(data, "\xff\xfe", 2) != 0 && memcmp(data, "\xfe\xff", 2) != 0))
        return split_utf8(size ? data : "", size, error);
    size_t converted_size = 0;
    g_autofree char *converted = convert_utf16(data, size, &converted_size);
    return converted ? split_utf8(converted, converted_size, error) : split_utf8(data, size, error);
}

json_t *text_file_read_object(const char *path, GError **error)
{
    size_t size = 0;
    g_autofree char *bytes = file_read(path, JSON_FILE_MAX, &size, error);
    if (!bytes)
        return NULL;
    g_auto(GStrv) lines = text_lines(bytes, size, error);
    g_autofree char *text = lines ? g_strjoinv("\n", lines) : NULL;
    auto_json json_t *json = text ? json_parse_untrusted(text, strlen(text), error) : NULL;
    if (json_is_object(json))
        return g_steal_pointer(&json);
    if (json)
        error_set(error, ERROR_SHAPE, "it must hold a JSON object");
    error_prefix(error, "%s", path);
    return NULL;
}
