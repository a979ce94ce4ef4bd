#include "gateway/secret/echo.h"

#include <string.h>

static bool says_compressed(const HttpHeader *header)
{
    return (g_ascii_strcasecmp(header->name, "Content-Encoding") == 0 && header->value[0] &&
            g_ascii_strcasecmp(header->value, "identity") != 0) ||
           g_ascii_strcasecmp(header->name, "Sec-WebSocket-Extensions") == 0;
}

static const char *masked_copy(const Mask *mask, HttpHead *head, const char *text)
{
    char *copy = g_string_chunk_insert(head->strings, text);
    mask_apply(mask, copy, strlen(copy));
    return copy;
}

static bool guard_head(HttpHead *response, void *data, GError **error)
{
    EchoGuard *guard = data;
    guard->is_tunnel = response->status == 101;
    if (!range_narrow(&guard->range, response, error))
        return false;
    for (size_t i = 0; i < response->header_count; i++) {
        HttpHeader *header = &response->headers[i];
        if (says_compressed(header))
            return fail(error, ERROR_PROTOCOL,
                        "it compressed its reply to a request with a secret, so an echo of the "
                        "secret could not be masked");
        *header = (HttpHeader){masked_copy(guard->mask, response, header->name),
                               masked_copy(guard->mask, response, header->value)};
    }
    return true;
}

static bool guard_body(const char *bytes, size_t size, GString *out, void *data, GError **error)
{
    EchoGuard *guard = data;
    if (guard->is_tunnel)
        return mask_feed_frames(guard->stream, bytes, size, out, error);
    if (!guard->range.is_cutting) {
        mask_feed(guard->stream, bytes, size, out);
        return true;
    }
    g_autoptr(GString) masked = g_string_new(NULL);
    mask_feed(guard->stream, bytes, size, masked);
    if (!range_cut(&guard->range, masked, size == 0, error))
        return false;
    g_string_append_len(out, masked->str, (gssize)masked->len);
    return true;
}

void echo_guard(EchoGuard *guard, const Mask *mask, HttpHead *request, HttpProxy *proxy)
{
    http_header_set(request, "Accept-Encoding", "identity");
    http_header_remove(request, "Sec-WebSocket-Extensions");
    *guard = (EchoGuard){mask, mask_stream_new(mask), range_widen(request, mask_longest(mask))};
    proxy->on_response = guard_head;
    proxy->filter = guard_body;
    proxy->data = guard;
}

void echo_guard_clear(EchoGuard *guard)
{
    mask_stream_free(guard->stream);
}
