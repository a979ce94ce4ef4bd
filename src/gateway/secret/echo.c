#include "gateway/secret/echo.h"

#include <string.h>

#define STEP_SIZE 65536
#define MAX_STEPS 256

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

static void guard_fields(HttpHead *head, void *data)
{
    const Mask *mask = ((const EchoGuard *)data)->mask;
    for (size_t i = 0; i < head->header_count; i++) {
        HttpHeader *header = &head->headers[i];
        const char *suffix = strrchr(header->name, '-');
        g_autofree char *binary = suffix && g_ascii_strcasecmp(suffix, "-bin") == 0
                                      ? grpc_mask_binary_field(mask, header->value)
                                      : NULL;
        *header = (HttpHeader){masked_copy(mask, head, header->name),
                               masked_copy(mask, head, binary ? binary : header->value)};
    }
}

static void start_grpc(EchoGuard *guard, HttpHead *response)
{
    guard->grpc = grpc_mask_new(guard->stream, http_header_get(response, "grpc-encoding"));
    if (http_header_get(response, "grpc-encoding"))
        response->body_size = HTTP_SIZE_CHUNKED;
    http_header_remove(response, "grpc-encoding");
}

static bool guard_head(HttpHead *response, void *data, GError **error)
{
    EchoGuard *guard = data;
    guard->is_tunnel = response->status == 101;
    if (!range_narrow(&guard->range, response, error))
        return false;
    for (size_t i = 0; i < response->header_count; i++)
        if (says_compressed(&response->headers[i]))
            return fail(error, ERROR_PROTOCOL,
                        "it compressed its reply to a request with a secret, so an echo of the "
                        "secret could not be masked");
    if (guard->asks_grpc && response->status == 200 && http_head_is_grpc(response) &&
        !guard->range.is_cutting)
        start_grpc(guard, response);
    guard_fields(response, guard);
    return true;
}

static bool guard_body(const char *bytes, size_t size, GString *out, void *data, GError **error)
{
    EchoGuard *guard = data;
    if (guard->grpc)
        return grpc_mask_finish(guard->grpc, error);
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

static bool transform_body(HttpMessage *reply, GString *out, void *data, GError **error)
{
    EchoGuard *guard = data;
    Cursor input = {(const uint8_t *)http_message_bytes(reply), http_message_size(reply)};
    size_t enough = out->len + STEP_SIZE;
    bool is_sound = true;
    /* Bounded in count too, as a step may give nothing. */
    for (int i = 0; is_sound && input.left > 0 && out->len < enough && i < MAX_STEPS; i++) {
        if (guard->grpc) {
            is_sound = grpc_mask_step(guard->grpc, &input, out, error);
        } else {
            Cursor part = cursor_take(&input, MIN(input.left, STEP_SIZE));
            is_sound = guard_body((const char *)part.at, part.left, out, guard, error);
        }
    }
    http_message_take(reply, http_message_size(reply) - input.left);
    return is_sound;
}

void echo_guard(EchoGuard *guard, const Mask *mask, HttpHead *request, HttpProxy *proxy)
{
    http_header_set(request, "Accept-Encoding", "identity");
    http_header_remove(request, "Sec-WebSocket-Extensions");
    *guard = (EchoGuard){mask, mask_stream_new(mask), range_widen(request, mask_longest(mask))};
    guard->asks_grpc = http_head_is_grpc(request);
    if (guard->asks_grpc)
        http_header_set(request, "grpc-accept-encoding", "identity");
    *proxy = (HttpProxy){guard_head, guard_body, guard, .transform = transform_body,
                         .on_trailers = guard_fields};
}

void echo_guard_clear(EchoGuard *guard)
{
    grpc_mask_free(guard->grpc);
    mask_stream_free(guard->stream);
}
