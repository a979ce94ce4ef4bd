#include "model/network/host_name.h"

#include <string.h>

#define LABEL_MAX_LENGTH 63
#define LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-_"
#define UNICODE_MAX_SIZE 1024

/* Resolvers read such a last label as the end of an address, as in 127.1 or 0x7f.0x1. */
static bool is_number(const char *label)
{
    bool is_hex = g_str_has_prefix(label, "0x");
    const char *digits = is_hex ? label + 2 : label;
    return digits[strspn(digits, is_hex ? "0123456789abcdef" : "0123456789")] == '\0';
}

static const char *find_fault(const char *name)
{
    if (strlen(name) > HOST_NAME_MAX_LENGTH)
        return "it is over 253 characters";
    for (const char *label = name;;) {
        size_t length = strspn(label, LABEL_CHARACTERS);
        if (label[length] != '.' && label[length] != '\0')
            return "it may hold only letters, digits, `-`, `_` and dots";
        if (length == 0 || length > LABEL_MAX_LENGTH)
            return "each label needs 1 to 63 characters";
        if (label[length] == '\0' && label == name)
            return "it needs at least two labels";
        if (label[length] == '\0')
            return is_number(label) ? "it ends in a number, as an address does" : NULL;
        label += length + 1;
    }
}

static char *to_ascii(const char *text, size_t size)
{
    if (size > UNICODE_MAX_SIZE || !g_utf8_validate_len(text, size, NULL))
        return NULL;
    g_autofree char *copy = g_strndup(text, size);
    char *name = g_str_is_ascii(copy) ? g_ascii_strdown(copy, -1) : g_hostname_to_ascii(copy);
    if (name && g_str_has_suffix(name, "."))
        name[strlen(name) - 1] = '\0';
    return name;
}

char *host_name_normalize(const char *text, size_t size, GError **error)
{
    g_autofree char *name = to_ascii(text, size);
    const char *fault = name ? find_fault(name) : "it is too long, or holds forbidden characters";
    if (!fault)
        return g_steal_pointer(&name);
    g_autofree char *shown = g_utf8_make_valid(text, (gssize)MIN(size, HOST_NAME_MAX_LENGTH));
    error_set(error, ERROR_INVALID, "`%s` is not a host name: %s", shown, fault);
    return NULL;
}

char *peer_name_normalize(const char *text, size_t size)
{
    g_autofree char *name = g_ascii_strdown(text, (gssize)size);
    bool is_label = size > 0 && size <= LABEL_MAX_LENGTH && strspn(name, LABEL_CHARACTERS) == size;
    return is_label ? g_steal_pointer(&name) : NULL;
}

char *host_pattern_normalize(const char *text, GError **error)
{
    if (!host_pattern_is_wildcard(text))
        return host_name_normalize(text, strlen(text), error);
    g_autofree char *name = host_name_normalize(text + 2, strlen(text + 2), error);
    if (!name)
        error_prefix(error, "after `*.`");
    return name ? g_strconcat("*.", name, NULL) : NULL;
}

bool host_pattern_is_wildcard(const char *pattern)
{
    return g_str_has_prefix(pattern, "*.");
}

bool host_pattern_matches(const char *pattern, const char *name)
{
    return host_pattern_is_wildcard(pattern) ? g_str_has_suffix(name, pattern + 1)
                                             : g_str_equal(name, pattern);
}
