#include "gateway/secret/form.h"

#include "model/network/request.h"

#include <string.h>

bool form_is_announced(const HttpHead *request)
{
    EgressRequest seen = {.headers = request->headers, .header_count = request->header_count};
    return request_has_type(&seen, "application/x-www-form-urlencoded") &&
           !http_header_get(request, "Content-Encoding") && g_str_equal(request->method, "POST");
}

bool form_name_is(const char *name, const char *wanted)
{
    g_autofree char *normal = g_strdelimit(g_ascii_strdown(wanted, -1), ".", '_');
    return g_str_equal(name, normal);
}

static bool has_field(const char *text, size_t size, const char *name)
{
    g_autoptr(GArray) fields = parameters_parse(text, size);
    for (guint i = 0; i < fields->len; i++)
        if (form_name_is(g_array_index(fields, Parameter, i).name, name))
            return true;
    return false;
}

static void append_form(GString *out, const char *text, size_t size, const char *name,
                        const char *value)
{
    for (size_t start = 0, end = 0; start < size; start = end + 1) {
        const char *separator = memchr(text + start, '&', size - start);
        end = separator ? (size_t)(separator - text) : size;
        if (!has_field(text + start, end - start, name))
            g_string_append_c(g_string_append_len(out, text + start, (gssize)(end - start)), '&');
    }
    if (!value)
        return;
    g_string_append_c(g_string_append(out, name), '=');
    g_string_append_uri_escaped(out, value, NULL, FALSE);
}

void form_set_in_query(HttpHead *request, const char *name, const char *value)
{
    size_t path_size = strcspn(request->target, "?");
    const char *query = request->target + path_size + (request->target[path_size] == '?');
    if (!value && !has_field(query, strlen(query), name))
        return;
    g_autoptr(GString) target = g_string_new_len(request->target, (gssize)path_size);
    append_form(g_string_append_c(target, '?'), query, strlen(query), name, value);
    /* With no value, it ends in a separator. */
    http_head_set_target(request, g_string_truncate(target, target->len - !value)->str);
}

void form_set_in_body(HttpMessage *request, const char *name, const char *value)
{
    g_auto(HttpMessage) changed = {0};
    append_form(http_message_buffer(&changed), http_message_bytes(request),
                http_message_size(request), name, value);
    http_message_move_body(&changed, request);
    request->head->body_size = (int64_t)http_message_size(request);
}
