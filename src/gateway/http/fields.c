#include "gateway/http/fields.h"

#include <inttypes.h>
#include <string.h>

/* What RFC 9113 counts for each field beside its name and value. */
#define FIELD_OVERHEAD 32
#define MAX_PSEUDO_FIELDS 4

void field_reader_clear(FieldReader *reader)
{
    http_head_free(reader->head);
    if (reader->cookies)
        g_string_free(reader->cookies, TRUE);
    *reader = (FieldReader){0};
}

static void add_pseudo_field(HttpHead *head, const char *name, const char *value)
{
    if (g_str_equal(name, ":method"))
        head->method = g_string_chunk_insert(head->strings, value);
    else if (g_str_equal(name, ":path"))
        http_head_set_target(head, value);
    else if (g_str_equal(name, ":authority"))
        http_header_add(head, "Host", value);
    else if (g_str_equal(name, ":status"))
        head->status = (int)g_ascii_strtoll(value, NULL, 10);
}

bool field_reader_add(FieldReader *reader, const char *name, const char *value, size_t size)
{
    if (!reader->head)
        reader->head = http_response_new(0);
    HttpHead *head = reader->head;
    reader->size += size + FIELD_OVERHEAD;
    if (reader->size > HTTP_MAX_HEAD_SIZE)
        return reader->size <= (size_t)2 * HTTP_MAX_HEAD_SIZE;
    if (name[0] == ':')
        add_pseudo_field(head, name, value);
    else if (g_str_equal(name, "cookie") && reader->cookies)
        g_string_append(g_string_append(reader->cookies, "; "), value);
    else if (g_str_equal(name, "cookie"))
        reader->cookies = g_string_new(value);
    /* A `host` that differs from `:authority` stays, and is refused as a second Host. */
    else if (!g_str_equal(name, "host") || g_strcmp0(http_header_get(head, "Host"), value) != 0)
        http_header_add(head, name, value);
    return true;
}

static void settle_request_size(HttpHead *request, bool has_body)
{
    /* Servers of HTTP/1.1 want a length with these. */
    static const char *const methods[] = {"POST", "PUT", "PATCH", NULL};
    if (request->body_size != HTTP_SIZE_ABSENT)
        return;
    if (has_body)
        request->body_size = HTTP_SIZE_CHUNKED;
    else if (g_strv_contains(methods, request->method))
        request->body_size = 0;
}

HttpHead *field_reader_finish(FieldReader *reader, bool has_body, GError **error)
{
    g_autoptr(HttpHead) head = reader->head ? g_steal_pointer(&reader->head) : http_response_new(0);
    if (reader->cookies)
        http_header_add(head, "cookie", reader->cookies->str);
    size_t size = reader->size;
    field_reader_clear(reader);
    if (size > HTTP_MAX_HEAD_SIZE || head->header_count > HTTP_MAX_HEADERS) {
        error_set(error, ERROR_TOO_LARGE, "the head is over %d bytes or %d headers",
                  HTTP_MAX_HEAD_SIZE, HTTP_MAX_HEADERS);
        return NULL;
    }
    if (!http_head_finish(head, error))
        return NULL;
    if (head->method)
        settle_request_size(head, has_body);
    return g_steal_pointer(&head);
}

static void add_field(FieldList *list, const char *name, const char *value)
{
    list->items[list->count++] =
        (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value)};
}

void field_list_init(FieldList *list, const HttpHead *head, bool is_tls)
{
    *list = (FieldList){g_new(nghttp2_nv, head->header_count + MAX_PSEUDO_FIELDS + 1)};
    if (head->method) {
        const char *host = http_header_get(head, "Host");
        add_field(list, ":method", head->method);
        add_field(list, ":scheme", is_tls ? "https" : "http");
        add_field(list, ":authority", host ? host : "");
        add_field(list, ":path", head->target);
    } else if (head->status) {
        g_snprintf(list->status, sizeof list->status, "%d", head->status);
        add_field(list, ":status", list->status);
    }
    for (size_t i = 0; i < head->header_count; i++) {
        const HttpHeader *header = &head->headers[i];
        if (!head->method || (g_ascii_strcasecmp(header->name, "Host") != 0 &&
                              g_ascii_strcasecmp(header->name, "Connection") != 0))
            add_field(list, header->name, header->value);
    }
    if (head->body_size >= 0 && (head->method || (head->status >= 200 && head->status != 204))) {
        g_snprintf(list->length, sizeof list->length, "%" PRId64, head->body_size);
        add_field(list, "content-length", list->length);
    }
}

void field_list_clear(FieldList *list)
{
    g_free(list->items);
}
