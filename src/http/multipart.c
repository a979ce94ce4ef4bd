#include "http/multipart.h"

#include <string.h>

#define BOUNDARY_MAX 70
#define BUFFER_SIZE ((size_t)256 << 10)

struct Multipart {
    MultipartSource source;
    void *data;
    char *delimiter; /* CRLF, two dashes and the boundary */
    char *name, *filename;
    size_t start, end; /* of what is unread in `buffer` */
    char buffer[BUFFER_SIZE];
};

/* Moves *cursor past a token or a quoted string. */
static char *take_value(const char **cursor)
{
    const char *at = *cursor;
    if (*at != '"') {
        *cursor += strcspn(at, "; \t");
        return g_strndup(at, (size_t)(*cursor - at));
    }
    GString *value = g_string_new(NULL);
    for (at++; *at && *at != '"'; at++) {
        if (at[0] == '\\' && (at[1] == '\\' || at[1] == '"'))
            at++;
        g_string_append_c(value, *at);
    }
    *cursor = at;
    /* How browsers write what a quoted string cannot hold. */
    g_string_replace(value, "%22", "\"", 0);
    g_string_replace(value, "%0D", "\r", 0);
    g_string_replace(value, "%0A", "\n", 0);
    return g_string_free(value, false);
}

static char *find_parameter(const char *header, const char *name)
{
    for (const char *at = header; (at = strchr(at, ';'));) {
        at += 1 + strspn(at + 1, " \t");
        size_t length = strcspn(at, "=;");
        bool is_it = length == strlen(name) && g_ascii_strncasecmp(at, name, length) == 0;
        at += length + (at[length] == '=');
        char *value = take_value(&at);
        if (is_it)
            return value;
        g_free(value);
    }
    return NULL;
}

Multipart *multipart_new(const char *content_type, MultipartSource source, void *data,
                         GError **error)
{
    g_autofree char *boundary = find_parameter(content_type, "boundary");
    if (!boundary || !*boundary || strlen(boundary) > BOUNDARY_MAX) {
        error_set(error, ERROR_INVALID, "a multipart body needs a boundary of 1 to %d bytes",
                  BOUNDARY_MAX);
        return NULL;
    }
    Multipart *multipart = g_new0(Multipart, 1);
    multipart->source = source;
    multipart->data = data;
    multipart->delimiter = g_strconcat("\r\n--", boundary, NULL);
    /* The first boundary may come with no line break before it. */
    multipart->end = g_strlcpy(multipart->buffer, "\r\n", BUFFER_SIZE);
    return multipart;
}

void multipart_free(Multipart *multipart)
{
    if (!multipart)
        return;
    g_free(multipart->delimiter);
    g_free(multipart->name);
    g_free(multipart->filename);
    g_free(multipart);
}

static size_t unread_size(const Multipart *multipart)
{
    return multipart->end - multipart->start;
}

static bool fill(Multipart *multipart, GError **error)
{
    multipart->end = unread_size(multipart);
    memmove(multipart->buffer, multipart->buffer + multipart->start, multipart->end);
    multipart->start = 0;
    ssize_t count = multipart->source(multipart->buffer + multipart->end,
                                      BUFFER_SIZE - multipart->end, multipart->data, error);
    if (count <= 0)
        return count == 0 && fail(error, ERROR_INVALID, "the multipart body ends too soon");
    multipart->end += (size_t)count;
    return true;
}

/* The offset of `text` in what is unread, or -1. */
static ssize_t find(const Multipart *multipart, const char *text)
{
    const char *unread = multipart->buffer + multipart->start;
    const char *found = memmem(unread, unread_size(multipart), text, strlen(text));
    return found ? found - unread : -1;
}

/* How many of the next bytes are surely content; 0 at the delimiter. */
static ssize_t await_content(Multipart *multipart, GError **error)
{
    size_t length = strlen(multipart->delimiter);
    do {
        ssize_t offset = find(multipart, multipart->delimiter);
        if (offset >= 0)
            return offset;
        if (unread_size(multipart) >= length)
            return (ssize_t)(unread_size(multipart) - length + 1);
    } while (fill(multipart, error));
    return -1;
}

ssize_t multipart_read(void *buffer, size_t size, void *data, GError **error)
{
    Multipart *multipart = data;
    ssize_t count = await_content(multipart, error);
    if (count <= 0)
        return count;
    size = MIN(size, (size_t)count);
    memcpy(buffer, multipart->buffer + multipart->start, size);
    multipart->start += size;
    return (ssize_t)size;
}

static bool read_head(Multipart *multipart, GError **error)
{
    static const char disposition[] = "Content-Disposition:";
    ssize_t size = 0;
    while ((size = find(multipart, "\r\n\r\n")) < 0 && unread_size(multipart) <= MULTIPART_HEAD_MAX)
        if (!fill(multipart, error))
            return false;
    const char *bytes = multipart->buffer + multipart->start;
    if (size < 0 || size > MULTIPART_HEAD_MAX || memchr(bytes, '\0', (size_t)size))
        return fail(error, ERROR_INVALID, "a part's headers must be text of at most %d bytes",
                    MULTIPART_HEAD_MAX);
    g_autofree char *head = g_strndup(bytes, (size_t)size);
    multipart->start += (size_t)size + strlen("\r\n\r\n");
    g_auto(GStrv) lines = g_strsplit(head, "\r\n", -1);
    for (char **line = lines; *line && !multipart->name; line++) {
        if (g_ascii_strncasecmp(*line, disposition, strlen(disposition)) != 0)
            continue;
        multipart->name = find_parameter(*line, "name");
        multipart->filename = multipart->name ? find_parameter(*line, "filename") : NULL;
    }
    return multipart->name || fail(error, ERROR_INVALID, "a part of the body has no name");
}

bool multipart_next(Multipart *multipart, MultipartPart *ret, GError **error)
{
    g_clear_pointer(&multipart->name, g_free);
    g_clear_pointer(&multipart->filename, g_free);
    for (ssize_t count; (count = await_content(multipart, error)) != 0;) {
        if (count < 0)
            return false;
        multipart->start += (size_t)count;
    }
    multipart->start += strlen(multipart->delimiter);
    while (unread_size(multipart) < strlen("--"))
        if (!fill(multipart, error))
            return false;
    bool is_last = memcmp(multipart->buffer + multipart->start, "--", strlen("--")) == 0;
    if (!is_last && !read_head(multipart, error))
        return false;
    *ret = (MultipartPart){multipart->name, multipart->filename};
    return true;
}
