#include "gateway/tls/greeting.h"

#include "gateway/net/cursor.h"

#include <string.h>

#define RECORD_FIRST_TYPE 20
#define RECORD_ALERT 21
#define RECORD_HANDSHAKE 22
#define RECORD_LAST_TYPE 23
#define RECORD_MAX_SIZE 16384
#define TLS_MAJOR_VERSION 3
#define CLIENT_HELLO 1
#define EXTENSION_SERVER_NAME 0

/* Two names could mean one to us and another to the server. */
static bool read_server_name(Cursor extension, Greeting *greeting)
{
    Cursor list = cursor_take_counted(&extension, 2);
    size_t type = cursor_number(&list, 1);
    Cursor name = cursor_take_counted(&list, 2);
    if (greeting->has_name || type != 0 || name.is_overrun || name.left > sizeof greeting->name ||
        list.left > 0 || extension.left > 0)
        return false;
    memcpy(greeting->name, name.at, name.left);
    greeting->name_size = name.left;
    greeting->has_name = true;
    return true;
}

static bool read_hello(Cursor hello, Greeting *greeting)
{
    cursor_take(&hello, 2 + 32);    /* version and random */
    cursor_take_counted(&hello, 1); /* session */
    cursor_take_counted(&hello, 2); /* ciphers */
    cursor_take_counted(&hello, 1); /* compression */
    Cursor extensions = hello.left > 0 ? cursor_take_counted(&hello, 2) : hello;
    while (extensions.left > 0) {
        size_t type = cursor_number(&extensions, 2);
        Cursor extension = cursor_take_counted(&extensions, 2);
        if (type == EXTENSION_SERVER_NAME && !read_server_name(extension, greeting))
            return false;
    }
    return !extensions.is_overrun && hello.left == 0;
}

/* A ClientHello may be spread over any number of records. */
static GreetingKind classify_tls(Cursor records, Greeting *greeting)
{
    g_autoptr(GByteArray) joined = g_byte_array_new();
    for (;;) {
        size_t type = cursor_number(&records, 1);
        cursor_take(&records, 2);
        size_t size = cursor_number(&records, 2);
        if (records.left == 0) /* only the next byte tells may_be_tls */
            return GREETING_INCOMPLETE;
        if (type != RECORD_HANDSHAKE || size == 0 || size > RECORD_MAX_SIZE)
            return GREETING_BAD_TLS;
        Cursor fragment = cursor_take(&records, size);
        if (fragment.is_overrun)
            return GREETING_INCOMPLETE;
        g_byte_array_append(joined, fragment.at, (guint)fragment.left);
        Cursor message = {joined->data, joined->len};
        if (cursor_number(&message, 1) != CLIENT_HELLO)
            return GREETING_BAD_TLS;
        Cursor hello = cursor_take_counted(&message, 3);
        if (!hello.is_overrun)
            return read_hello(hello, greeting) ? GREETING_TLS : GREETING_BAD_TLS;
    }
}

static bool is_blank(uint8_t byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static bool is_token(uint8_t byte)
{
    return g_ascii_isalnum(byte) || (byte != 0 && strchr("!#$%&'*+-.^_`|~", byte));
}

/* Blanks, a word, a blank, and then "HTTP/" before the line ends; or, as HTTP/0.9 has no version,
 * "GET" and a slash. */
static GreetingKind classify_text(const uint8_t *data, size_t size)
{
    size_t at = 0;
    while (at < size && is_blank(data[at]))
        at++;
    size_t start = at;
    while (at < size && is_token(data[at]))
        at++;
    const char *mark = at - start == 3 && memcmp(data + start, "GET", 3) == 0 ? "/" : "HTTP/";
    if (at < size && !is_blank(data[at]))
        return GREETING_OTHER;
    for (; at < size && data[at] != '\n'; at++)
        if (size - at >= strlen(mark) &&
            g_ascii_strncasecmp((const char *)data + at, mark, strlen(mark)) == 0)
            return GREETING_HTTP;
    return at < size ? GREETING_OTHER : GREETING_INCOMPLETE;
}

/* Some servers take a record of any version. As other protocols can start with such bytes too, an
 * odd version counts only if the rest fits what those servers accept first. */
static bool may_be_tls(const uint8_t *data, size_t size)
{
    Cursor record = {data, size};
    size_t type = cursor_number(&record, 1);
    size_t major_version = cursor_number(&record, 2) >> 8;
    size_t length = cursor_number(&record, 2);
    size_t first_byte = cursor_number(&record, 1);
    if (type < RECORD_FIRST_TYPE || type > RECORD_LAST_TYPE)
        return false;
    return record.is_overrun || major_version == TLS_MAJOR_VERSION ||
           (type == RECORD_HANDSHAKE && length > 0 && first_byte == CLIENT_HELLO) ||
           (type == RECORD_ALERT && length == 2);
}

Greeting greeting_classify(const uint8_t *data, size_t size)
{
    Greeting greeting = {0};
    bool is_tls = may_be_tls(data, size);
    greeting.kind =
        is_tls ? classify_tls((Cursor){data, size}, &greeting) : classify_text(data, size);
    if (greeting.kind == GREETING_INCOMPLETE && size >= GREETING_MAX_SIZE)
        greeting.kind = is_tls ? GREETING_BAD_TLS : GREETING_HTTP;
    return greeting;
}
