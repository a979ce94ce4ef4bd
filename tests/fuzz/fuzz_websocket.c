/* WebSocket handshakes and frames, from either side, and the gateway's masking of secrets. */
#include "fuzz.h"

#include "base/id.h"
#include "gateway/secret/mask.h"
#include "http/websocket.h"
#include "model/network/credential_rule.h"

/* More could hold so many pings that one read of them ends the connection, as it should. */
#define FRAMES_MAX_SIZE 2048
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n"

/* So that the client's key, and the server's proof of it, are always the same. */
FUZZ_REPLACE(random_bytes);
void replaced_random_bytes(void *buffer, size_t size)
{
    memset(buffer, 0, size);
}

static void log_messages(WebSocket *socket, const Mask *mask, GString *log)
{
    for (;;) {
        g_autoptr(GError) error = NULL;
        WebSocketKind kind = 0;
        g_autoptr(GBytes) message = websocket_receive(socket, &kind, DEADLINE_NEVER, &error);
        if (!fuzz_outcome(message, &error))
            return;
        size_t size = 0;
        const char *bytes = g_bytes_get_data(message, &size);
        g_assert_true(kind == WEBSOCKET_TEXT || kind == WEBSOCKET_BINARY);
        g_assert_cmpint(bytes[size], ==, '\0');
        g_string_append_printf(log, "\n%d %zu ", kind, size);
        g_string_append_len(log, bytes, (gssize)size);
        if (mask)
            mask_apply(mask, log->str + log->len - size, size);
    }
}

static GString *after_head(const char *head, FuzzInput frames)
{
    return g_string_append_len(g_string_new(head), frames.data, (gssize)frames.size);
}

static void accept_socket(HttpExchange *exchange, void *log)
{
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) protocols = websocket_protocols(exchange->request);
    g_autoptr(WebSocket) socket = websocket_accept(exchange, protocols[0], &error);
    if (fuzz_outcome(socket, &error))
        log_messages(socket, NULL, g_string_append(log, "accepted"));
}

static void log_handshake(FuzzInput input, GString *log)
{
    g_autoptr(Stream) stream = fuzz_stream(input, NULL);
    http_serve_stream(&(HttpServer){.handle = accept_socket, .data = log}, stream);
}

static void log_as_server(FuzzInput frames, GString *log)
{
    g_autoptr(GString) bytes =
        after_head("GET / HTTP/1.1\r\nHost: a\r\n" UPGRADE "Sec-WebSocket-Version: 13\r\n"
                   "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n",
                   frames);
    log_handshake(fuzz_input_of(bytes, frames.piece), log);
    g_assert_true(g_str_has_prefix(log->str, "accepted"));
}

static void receive_as_client(FuzzInput frames, const Mask *mask, GString *log)
{
    g_autoptr(GString) bytes = after_head(
        "HTTP/1.1 101 \r\n" UPGRADE "Sec-WebSocket-Accept: ICX+Yqv66kxgM0FcWaLWlFLwTAI=\r\n\r\n",
        frames);
    g_autoptr(Stream) stream = fuzz_stream(fuzz_input_of(bytes, frames.piece), NULL);
    g_autoptr(HttpHead) request = http_request_new("GET", "/");
    g_autoptr(WebSocket) socket = websocket_connect(stream, request, DEADLINE_NEVER, NULL, NULL);
    g_assert_nonnull(socket);
    log_messages(socket, mask, log);
}

static void log_as_client(FuzzInput frames, GString *log)
{
    receive_as_client(frames, NULL, log);
}

static void compare_splits(FuzzInput input, void (*read)(FuzzInput input, GString *log))
{
    input.size = MIN(input.size, FRAMES_MAX_SIZE);
    fuzz_compare_splits(input, read);
}

static void fuzz_handshake(FuzzInput input)
{
    compare_splits(input, log_handshake);
}

static void fuzz_server(FuzzInput input)
{
    compare_splits(input, log_as_server);
}

static void fuzz_client(FuzzInput input)
{
    compare_splits(input, log_as_client);
}

/* NULL for a secret that could not have been stored. */
static Mask *mask_of(const char *secret)
{
    if (!credential_value_is_valid(secret) || !g_utf8_validate(secret, -1, NULL))
        return NULL;
    Mask *mask = mask_new();
    mask_add(mask, secret);
    return mask;
}

/* A secret, a form feed, and a body: it is masked as if it had come whole. */
static void fuzz_masked_body(FuzzInput input)
{
    g_autofree char *secret = fuzz_take_text(&input);
    g_autoptr(Mask) mask = mask_of(secret);
    if (!mask)
        return;
    g_autoptr(GString) expected = g_string_new_len(input.data, (gssize)input.size);
    mask_apply(mask, expected->str, expected->len);
    g_autoptr(GString) shown = g_string_new(NULL);
    g_autoptr(MaskStream) stream = mask_stream_new(mask);
    for (FuzzInput piece = {.size = 1}; piece.size > 0;) {
        piece = fuzz_take_piece(&input, SIZE_MAX);
        mask_feed(stream, piece.data, piece.size, shown);
    }
    g_assert_true(g_string_equal(shown, expected));
    g_assert_true(strchr(secret, '*') || !memmem(shown->str, shown->len, secret, strlen(secret)));
}

/* A secret, a form feed, and frames: the client gets each message that it would have, masked. */
static void fuzz_masked_frames(FuzzInput input)
{
    g_autofree char *secret = fuzz_take_text(&input);
    g_autoptr(Mask) mask = mask_of(secret);
    if (!mask || input.size > FRAMES_MAX_SIZE)
        return;
    g_autoptr(GString) expected = g_string_new(NULL);
    receive_as_client((FuzzInput){input.data, input.size, SIZE_MAX}, mask, expected);
    g_autoptr(GString) frames = g_string_new(NULL);
    g_autoptr(MaskStream) stream = mask_stream_new(mask);
    g_autoptr(GError) error = NULL;
    for (bool goes_on = true; goes_on && input.size > 0;) {
        FuzzInput piece = fuzz_take_piece(&input, SIZE_MAX);
        goes_on =
            fuzz_outcome(mask_feed_frames(stream, piece.data, piece.size, frames, &error), &error);
    }
    g_autoptr(GString) shown = g_string_new(NULL);
    log_as_client(fuzz_input_of(frames, SIZE_MAX), shown);
    /* It may get more: framing anew mends some faults. */
    g_assert_cmpmem(shown->str, MIN(shown->len, expected->len), expected->str, expected->len);
}

const FuzzMode fuzz_modes[] = {
    {'h', fuzz_handshake},   {'s', fuzz_server},        {'c', fuzz_client},
    {'b', fuzz_masked_body}, {'m', fuzz_masked_frames}, {0},
};
