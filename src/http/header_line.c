#include "http/header_line.h"

#include <glib.h>
#include <string.h>

size_t wanted_header_take(char *line, G_GNUC_UNUSED size_t one, size_t size, void *data)
{
    WantedHeader *wanted = data;
    g_autofree char *text = g_strndup(line, size);
    size_t length = strlen(wanted->name);
    /* A proxy's answer, or a 100, comes before the response. */
    if (g_str_has_prefix(text, "HTTP/"))
        wanted->value[0] = '\0';
    else if (!wanted->value[0] && g_ascii_strncasecmp(text, wanted->name, length) == 0 &&
             text[length] == ':')
        g_strlcpy(wanted->value, g_strstrip(text + length + 1), sizeof wanted->value);
    return size;
}
