#include "http/head.h"

#include <string.h>

#define MAX_HOST_LENGTH 255
#define SECONDS_PER_DAY 86400

static HttpHead *head_new(void)
{
    HttpHead *head = g_new0(HttpHead, 1);
    head->strings = g_string_chunk_new(512);
    head->body_size = HTTP_SIZE_ABSENT;
    return head;
}

HttpHead *http_request_new(const char *method, const char *target)
{
    HttpHead *head = head_new();
    head->method = g_string_chunk_insert(head->strings, method);
    http_head_set_target(head, target);
    return head;
}

HttpHead *http_response_new(int status)
{
    HttpHead *head = head_new();
    head->status = status;
    return head;
}

void http_head_free(HttpHead *head)
{
    if (!head)
        return;
    g_string_chunk_free(head->strings);
    g_free(head->headers);
    g_free(head);
}

void http_head_set_target(HttpHead *head, const char *target)
{
    head->target = g_string_chunk_insert(head->strings, target);
}

static bool is_named(const HttpHeader *header, const char *name)
{
    return (header->name[0] | 0x20) == (name[0] | 0x20) &&
           g_ascii_strcasecmp(header->name, name) == 0;
}

const char *http_header_get(const HttpHead *head, const char *name)
{
    for (size_t i = 0; i < head->header_count; i++)
        if (is_named(&head->headers[i], name))
            return head->headers[i].value;
    return NULL;
}

size_t http_header_count(const HttpHead *head, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < head->header_count; i++)
        count += is_named(&head->headers[i], name);
    return count;
}

static bool list_has(const char *list, const char *token)
{
    size_t token_length = strlen(token);
    while (*list) {
        list += strspn(list, ", \t");
        size_t length = strcspn(list, ",; \t");
        if (length == token_length && g_ascii_strncasecmp(list, token, length) == 0)
            return true;
        list += strcspn(list, ",");
    }
    return false;
}

bool http_header_has_token(const HttpHead *head, const char *name, const char *token)
{
    for (size_t i = 0; i < head->header_count; i++)
        if (is_named(&head->headers[i], name) && list_has(head->headers[i].value, token))
            return true;
    return false;
}

void http_header_append_owned(HttpHead *head, const char *name, const char *value)
{
    if (head->header_count == head->header_capacity) {
        head->header_capacity = MAX(16, 2 * head->header_capacity);
        head->headers = g_renew(HttpHeader, head->headers, head->header_capacity);
    }
    head->headers[head->header_count++] = (HttpHeader){name, value};
}

void http_header_add(HttpHead *head, const char *name, const char *value)
{
    http_header_append_owned(head, g_string_chunk_insert(head->strings, name),
                             g_string_chunk_insert(head->strings, value));
}

void http_header_set(HttpHead *head, const char *name, const char *value)
{
    http_header_remove(head, name);
    http_header_add(head, name, value);
}

void http_header_remove_at(HttpHead *head, size_t index)
{
    head->header_count--;
    memmove(&head->headers[index], &head->headers[index + 1],
            (head->header_count - index) * sizeof *head->headers);
}

void http_header_remove(HttpHead *head, const char *name)
{
    for (size_t i = head->header_count; i-- > 0;)
        if (is_named(&head->headers[i], name))
            http_header_remove_at(head, i);
}

bool http_is_token(const char *text)
{
    for (const char *next = text; *next; next++)
        if (!g_ascii_isalnum(*next) && !strchr("-!#$%&'*+.^_`|~", *next))
            return false;
    return *text != '\0';
}

bool http_is_header_value(const char *text)
{
    for (; *text; text++)
        if (g_ascii_iscntrl(*text) && *text != '\t')
            return false;
    return true;
}

static bool is_target(const char *text)
{
    for (const char *next = text; *next; next++)
        if (g_ascii_iscntrl(*next) || *next == ' ')
            return false;
    return *text != '\0';
}

static size_t name_length(const char *host)
{
    size_t length = 0;
    while (g_ascii_isalnum(host[length]) || (host[length] && strchr("-._", host[length])))
        length++;
    return length;
}

char *http_host_split(const char *host, int *ret_port)
{
    bool is_bracketed = host[0] == '[';
    const char *name = host + is_bracketed;
    size_t length = is_bracketed ? strspn(name, "0123456789abcdefABCDEF:.") : name_length(name);
    if (length == 0 || length > MAX_HOST_LENGTH ||
        (is_bracketed && (name[length] != ']' || !memchr(name, ':', length))))
        return NULL;
    const char *rest = name + length + is_bracketed;
    guint64 port = 0;
    if (*rest && (*rest != ':' || !g_ascii_string_to_unsigned(rest + 1, 10, 1, 65535, &port, NULL)))
        return NULL;
    *ret_port = (int)port;
    return g_ascii_strdown(name, (gssize)length);
}

bool http_head_keeps_alive(const HttpHead *head)
{
    return !http_header_has_token(head, "Connection", "close") &&
           (!head->is_http_1_0 || http_header_has_token(head, "Connection", "keep-alive"));
}

const char *http_head_upgrade(const HttpHead *head)
{
    const char *protocol = head->is_http_1_0 ? NULL : http_header_get(head, "Upgrade");
    return protocol && http_header_has_token(head, "Connection", "upgrade") ? protocol : NULL;
}

bool http_head_is_grpc(const HttpHead *head)
{
    const char *type = http_header_get(head, "Content-Type");
    static const char grpc[] = "application/grpc", in_base64[] = "application/grpc-web-text";
    return type && g_ascii_strncasecmp(type, grpc, strlen(grpc)) == 0 &&
           g_ascii_strncasecmp(type, in_base64, strlen(in_base64)) != 0;
}

const char *http_status_text(int status)
{
    static const struct {
        int status;
        const char *text;
    } texts[] = {
        {200, "OK"},
        {100, "Continue"},
        {101, "Switching Protocols"},
        {201, "Created"},
        {202, "Accepted"},
        {204, "No Content"},
        {206, "Partial Content"},
        {301, "Moved Permanently"},
        {302, "Found"},
        {303, "See Other"},
        {304, "Not Modified"},
        {307, "Temporary Redirect"},
        {308, "Permanent Redirect"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {409, "Conflict"},
        {410, "Gone"},
        {412, "Precondition Failed"},
        {413, "Content Too Large"},
        {414, "URI Too Long"},
        {415, "Unsupported Media Type"},
        {416, "Range Not Satisfiable"},
        {421, "Misdirected Request"},
        {422, "Unprocessable Content"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {501, "Not Implemented"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        if (texts[i].status == status)
            return texts[i].text;
    return "";
}

void http_date_format(int64_t seconds, char ret_text[HTTP_DATE_SIZE])
{
    static const char days[][4] = {"Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"};
    static const char months[][4] = {"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                     "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
    /* Not gmtime, which opens the time zone's file: a gateway may not. */
    GDate date = {0};
    g_date_set_dmy(&date, 1, G_DATE_JANUARY, 1970);
    g_date_add_days(&date, (guint)(seconds / SECONDS_PER_DAY));
    int rest = (int)(seconds % SECONDS_PER_DAY);
    g_snprintf(ret_text, HTTP_DATE_SIZE, "%s, %02d %s %d %02d:%02d:%02d GMT",
               days[g_date_get_weekday(&date) - G_DATE_MONDAY], g_date_get_day(&date),
               months[g_date_get_month(&date) - G_DATE_JANUARY], g_date_get_year(&date),
               rest / 3600, rest / 60 % 60, rest % 60);
}

/* g_string_append_printf allocates, which shows on this path. */
static void append_number(GString *out, int64_t number)
{
    char digits[20];
    size_t start = sizeof digits;
    do {
        digits[--start] = (char)('0' + number % 10);
        number /= 10;
    } while (number > 0);
    g_string_append_len(out, digits + start, (gssize)(sizeof digits - start));
}

static bool format_start_line(const HttpHead *head, GString *out, GError **error)
{
    if (!head->method) {
        g_string_append(out, "HTTP/1.1 ");
        append_number(out, head->status);
        g_string_append_c(out, ' ');
        g_string_append(out, http_status_text(head->status));
        g_string_append(out, "\r\n");
        return true;
    }
    if (!http_is_token(head->method) || !is_target(head->target))
        return fail(error, ERROR_INVALID, "the method or the target cannot be sent in HTTP");
    g_string_append(out, head->method);
    g_string_append_c(out, ' ');
    g_string_append(out, head->target);
    g_string_append(out, " HTTP/1.1\r\n");
    return true;
}

bool http_head_format(const HttpHead *head, GString *out, GError **error)
{
    if (!format_start_line(head, out, error))
        return false;
    for (size_t i = 0; i < head->header_count; i++) {
        const HttpHeader *header = &head->headers[i];
        if (!http_is_token(header->name) || !http_is_header_value(header->value) ||
            is_named(header, "Content-Length") || is_named(header, "Transfer-Encoding"))
            return fail(error, ERROR_INVALID, "the header \"%s\" cannot be sent", header->name);
        g_string_append(out, header->name);
        g_string_append_len(out, ": ", 2);
        g_string_append(out, header->value);
        g_string_append_len(out, "\r\n", 2);
    }
    if (head->body_size == HTTP_SIZE_CHUNKED) {
        g_string_append(out, "Transfer-Encoding: chunked\r\n");
    } else if (head->body_size >= 0) {
        g_string_append(out, "Content-Length: ");
        append_number(out, head->body_size);
        g_string_append(out, "\r\n");
    }
    g_string_append(out, "\r\n");
    return true;
}
