#include "gateway/secret/echo.h"

#include <string.h>

#define STEP_SIZE 65536
#define MAX_STEPS 256

static bool refuse_compressed(GError **error)
{
    return fail(error, ERROR_PROTOCOL,
                "it compressed its reply to a request with a secret, in a way in which an echo of "
                "the secret could not be masked");
}

/* Clients ignore a label that is no compression, such as `none` or `utf-8`. */
static bool take_coding(EchoGuard *guard, const char *coding, GError **error)
{
    static const char *const unreadable[] = {
        "aes128gcm", "brotli", "bzip2", "compress",     "dcb",    "dcz",     "exi",
        "lz4",       "lzma",   "sdch",  "pack200-gzip", "snappy", "x-bzip2", "x-compress",
        "xz",        "zlib",   NULL};
    g_autoptr(Decoder) decoder = decoder_new(coding);
    if (decoder ? guard->decoder != NULL : g_strv_contains(unreadable, coding))
        return refuse_compressed(error);
    if (decoder)
        guard->decoder = g_steal_pointer(&decoder);
    return true;
}

/* The guest gets a compressed reply plain, as only that can be masked. */
static bool start_decoding(EchoGuard *guard, HttpHead *response, GError **error)
{
    static const char *const of_the_packed[] = {"Accept-Ranges", "Content-Encoding", "Digest",
                                                "Repr-Digest", "X-Goog-Hash"};
    for (size_t i = 0; i < response->header_count; i++) {
        if (g_ascii_strcasecmp(response->headers[i].name, "Content-Encoding") != 0)
            continue;
        g_autofree char *value = g_ascii_strdown(response->headers[i].value, -1);
        g_auto(GStrv) codings = g_strsplit_set(value, ",; \t", -1);
        for (char **coding = codings; *coding; coding++)
            if (!take_coding(guard, *coding, error))
                return false;
    }
    if (!guard->decoder)
        return true;
    if (guard->range.is_cutting || guard->is_tunnel)
        return refuse_compressed(error);
    response->body_size = HTTP_SIZE_CHUNKED;
    range_drop_digests(response);
    for (size_t i = 0; i < G_N_ELEMENTS(of_the_packed); i++)
        http_header_remove(response, of_the_packed[i]);
    for (size_t i = response->header_count; i-- > 0;)
        if (g_ascii_strncasecmp(response->headers[i].name, "X-Amz-Checksum-", 15) == 0)
            http_header_remove_at(response, i);
    return true;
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

/* gRPC and Connect compress each message by itself, whatever Content-Encoding says. */
static bool packs_messages(const HttpHead *response)
{
    for (size_t i = 0; i < response->header_count; i++) {
        const HttpHeader *header = &response->headers[i];
        if ((g_ascii_strcasecmp(header->name, "grpc-encoding") == 0 ||
             g_ascii_strcasecmp(header->name, "Connect-Content-Encoding") == 0) &&
            g_ascii_strcasecmp(header->value, "identity") != 0)
            return true;
    }
    return false;
}

static bool guard_head(HttpHead *response, void *data, GError **error)
{
    EchoGuard *guard = data;
    guard->is_tunnel = response->status == 101;
    if (!range_narrow(&guard->range, response, error))
        return false;
    if (http_header_get(response, "Sec-WebSocket-Extensions"))
        return refuse_compressed(error);
    if ((response->status >= 200 || guard->is_tunnel) && !start_decoding(guard, response, error))
        return false;
    if (guard->asks_grpc && response->status == 200 && http_head_is_grpc(response) &&
        !guard->range.is_cutting && !guard->decoder)
        start_grpc(guard, response);
    guard_fields(response, guard);
    return !packs_messages(response) || refuse_compressed(error);
}

static bool guard_body(const char *bytes, size_t size, GString *out, void *data, GError **error)
{
    EchoGuard *guard = data;
    if (guard->grpc)
        return grpc_mask_finish(guard->grpc, error);
    if (size == 0 && guard->decoder && !decoder_finish(guard->decoder, error))
        return false;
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
        } else if (guard->decoder) {
            g_autoptr(GString) plain = g_string_new(NULL);
            is_sound = decoder_step(guard->decoder, &input, plain, error) &&
                       (plain->len == 0 || guard_body(plain->str, plain->len, out, guard, error));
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
    http_header_remove(request, "Connect-Accept-Encoding");
    if (guard->asks_grpc || http_header_get(request, "grpc-accept-encoding"))
        http_header_set(request, "grpc-accept-encoding", "identity");
    *proxy = (HttpProxy){guard_head, guard_body, guard, .transform = transform_body,
                         .on_trailers = guard_fields};
}

void echo_guard_clear(EchoGuard *guard)
{
    decoder_free(guard->decoder);
    grpc_mask_free(guard->grpc);
    mask_stream_free(guard->stream);
}
