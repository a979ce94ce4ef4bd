#include "http/websocket.h"

#include "base/base64.h"
#include "base/cleanup.h"
#include "base/id.h"
#include "base/json.h"
#include "http/client.h"

#include <string.h>
#include <wslay/wslay.h>

#define READ_SIZE 65536
#define CONTROL_TIMEOUT SECONDS(5)
#define ANSWER_TIMEOUT SECONDS(120)
#define MAX_QUEUED_ANSWERS 1024
/* So that a flood of pings cannot hold a sender. */
#define MAX_ANSWER_ROUNDS 4
#define KEY_SIZE 16

/* wslay only ever touches `input` and `output`, so no I/O happens under `lock`. */
struct WebSocket {
    Stream *stream;
    GMutex write_lock; /* keeps frames in order; taken before `lock` */
    GMutex lock;       /* guards `context` and `output` */
    wslay_event_context_ptr context;
    GString *output;

    /* These belong to the receiving thread. */
    char *input;
    size_t input_start, input_end;
    GQueue messages;
};

typedef struct {
    WebSocketKind kind;
    GBytes *bytes;
} Message;

static ssize_t give_input(wslay_event_context_ptr context, uint8_t *buffer, size_t size,
                          G_GNUC_UNUSED int flags, void *data)
{
    WebSocket *socket = data;
    size_t count = MIN(size, socket->input_end - socket->input_start);
    if (count == 0) {
        wslay_event_set_error(context, WSLAY_ERR_WOULDBLOCK);
        return -1;
    }
    memcpy(buffer, socket->input + socket->input_start, count);
    socket->input_start += count;
    return (ssize_t)count;
}

static ssize_t take_output(G_GNUC_UNUSED wslay_event_context_ptr context, const uint8_t *bytes,
                           size_t size, G_GNUC_UNUSED int flags, void *data)
{
    const WebSocket *socket = data;
    g_string_append_len(socket->output, (const char *)bytes, (gssize)size);
    return (ssize_t)size;
}

static int make_mask(G_GNUC_UNUSED wslay_event_context_ptr context, uint8_t *buffer, size_t size,
                     G_GNUC_UNUSED void *data)
{
    random_bytes(buffer, size);
    return 0;
}

static void take_message(G_GNUC_UNUSED wslay_event_context_ptr context,
                         const struct wslay_event_on_msg_recv_arg *received, void *data)
{
    WebSocket *socket = data;
    if (wslay_is_ctrl_frame(received->opcode))
        return;
    GString *text = g_string_new_len((const char *)received->msg, (gssize)received->msg_length);
    Message *message = g_new(Message, 1);
    *message = (Message){(WebSocketKind)received->opcode, g_string_free_to_bytes(text)};
    g_queue_push_tail(&socket->messages, message);
}

static void message_free(void *data)
{
    Message *message = data;
    g_bytes_unref(message->bytes);
    g_free(message);
}

static WebSocket *websocket_new(Stream *stream, bool is_server)
{
    static const struct wslay_event_callbacks callbacks = {
        .recv_callback = give_input,
        .send_callback = take_output,
        .genmask_callback = make_mask,
        .on_msg_recv_callback = take_message,
    };
    WebSocket *socket = g_new0(WebSocket, 1);
    socket->stream = stream;
    socket->input = g_malloc(READ_SIZE);
    socket->output = g_string_new(NULL);
    g_mutex_init(&socket->lock);
    g_mutex_init(&socket->write_lock);
    if (is_server ? wslay_event_context_server_init(&socket->context, &callbacks, socket)
                  : wslay_event_context_client_init(&socket->context, &callbacks, socket))
        g_error("out of memory");
    wslay_event_config_set_max_recv_msg_length(socket->context, WEBSOCKET_MAX_MESSAGE_SIZE);
    return socket;
}

void websocket_free(WebSocket *socket)
{
    if (!socket)
        return;
    wslay_event_context_free(socket->context);
    g_queue_clear_full(&socket->messages, message_free);
    g_string_free(socket->output, true);
    g_mutex_clear(&socket->lock);
    g_mutex_clear(&socket->write_lock);
    g_free(socket->input);
    g_free(socket);
}

/* Sends what wslay has queued. The caller holds write_lock, so `output` stays as it is. */
static bool flush(WebSocket *socket, Deadline deadline, GError **error)
{
    g_mutex_lock(&socket->lock);
    wslay_event_send(socket->context);
    g_mutex_unlock(&socket->lock);
    GString *output = socket->output;
    bool is_sent = stream_write(socket->stream, output->str, output->len, deadline, error);
    g_string_truncate(output, 0);
    if (!is_sent)
        stream_end_writing(socket->stream); /* Nothing may follow half a frame. */
    return is_sent;
}

/* Sends the pong or close that the peer is owed. Waiting for a sender that is stalled could stall
 * both peers, so if there is one, it does this when it is done. False if nothing was sent. */
static bool send_answers(WebSocket *socket, Deadline deadline)
{
    g_mutex_lock(&socket->lock);
    bool has_answer = wslay_event_want_write(socket->context);
    g_mutex_unlock(&socket->lock);
    if (!has_answer || !g_mutex_trylock(&socket->write_lock))
        return false;
    bool is_sent = flush(socket, deadline, NULL);
    g_mutex_unlock(&socket->write_lock);
    return is_sent;
}

static bool send_message(WebSocket *socket, WebSocketKind kind, const void *data, size_t size,
                         Deadline deadline, GError **error)
{
    SCOPE_LOCK(&socket->write_lock);
    g_mutex_lock(&socket->lock);
    int problem = wslay_event_queue_msg(socket->context,
                                        &(struct wslay_event_msg){(uint8_t)kind, data, size});
    g_mutex_unlock(&socket->lock);
    if (problem)
        return fail(error, ERROR_CLOSED, "the WebSocket is closed");
    return flush(socket, deadline, error);
}

bool websocket_send(WebSocket *socket, WebSocketKind kind, const void *data, size_t size,
                    Deadline deadline, GError **error)
{
    if (!send_message(socket, kind, data, size, deadline, error))
        return false;
    for (int round = 0; round < MAX_ANSWER_ROUNDS && send_answers(socket, deadline); round++)
        continue;
    return true;
}

bool websocket_send_json(WebSocket *socket, const json_t *message, Deadline deadline,
                         GError **error)
{
    g_autofree char *text = json_format(message);
    return websocket_send(socket, WEBSOCKET_TEXT, text, strlen(text), deadline, error);
}

void websocket_close(WebSocket *socket, int code)
{
    SCOPE_LOCK(&socket->write_lock);
    g_mutex_lock(&socket->lock);
    wslay_event_queue_close(socket->context, (uint16_t)code, NULL, 0);
    g_mutex_unlock(&socket->lock);
    flush(socket, deadline_in(CONTROL_TIMEOUT), NULL);
}

static bool check_open(WebSocket *socket, GError **error)
{
    SCOPE_LOCK(&socket->lock);
    if (wslay_event_get_close_received(socket->context))
        return fail(error, ERROR_CLOSED, "the peer closed the WebSocket");
    return wslay_event_get_read_enabled(socket->context) ||
           fail(error, ERROR_PROTOCOL, "a WebSocket message is malformed or over %d bytes",
                WEBSOCKET_MAX_MESSAGE_SIZE);
}

static bool read_frames(WebSocket *socket, Deadline deadline, GError **error)
{
    ssize_t count = stream_read(socket->stream, socket->input, READ_SIZE, deadline, error);
    if (count <= 0)
        return count == 0 && fail(error, ERROR_CLOSED, "the peer closed the connection");
    socket->input_start = 0;
    socket->input_end = (size_t)count;
    g_mutex_lock(&socket->lock);
    if (wslay_event_recv(socket->context) != 0 ||
        wslay_event_get_queued_msg_count(socket->context) > MAX_QUEUED_ANSWERS)
        wslay_event_shutdown_read(socket->context);
    g_mutex_unlock(&socket->lock);
    send_answers(socket, deadline_in(ANSWER_TIMEOUT));
    return true;
}

GBytes *websocket_receive(WebSocket *socket, WebSocketKind *ret_kind, Deadline deadline,
                          GError **error)
{
    for (bool is_first = true; g_queue_is_empty(&socket->messages); is_first = false) {
        if (!check_open(socket, error))
            return NULL;
        if (!is_first && deadline_poll_ms(deadline) == 0) {
            error_set(error, ERROR_TIMEOUT, "timed out waiting for a message");
            return NULL;
        }
        if (!read_frames(socket, deadline, error))
            return NULL;
    }
    g_autofree Message *message = g_queue_pop_head(&socket->messages);
    if (ret_kind)
        *ret_kind = message->kind;
    return message->bytes;
}

bool websocket_has_pending(const WebSocket *socket)
{
    return socket->messages.length > 0 || !wslay_event_get_read_enabled(socket->context) ||
           stream_has_pending(socket->stream);
}

int websocket_close_code(WebSocket *socket)
{
    SCOPE_LOCK(&socket->lock);
    return wslay_event_get_status_code_received(socket->context);
}

static char *accept_value(const char *key)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA1);
    g_checksum_update(checksum, (const guchar *)key, -1);
    g_checksum_update(checksum, (const guchar *)"258EAFA5-E914-47DA-95CA-C5AB0DC85B11", -1);
    guint8 digest[20];
    gsize size = sizeof digest;
    g_checksum_get_digest(checksum, digest, &size);
    return g_base64_encode(digest, size);
}

static bool is_key(const char *text)
{
    g_autoptr(GBytes) nonce = text ? base64_decode(text, NULL) : NULL;
    return nonce && g_bytes_get_size(nonce) == KEY_SIZE;
}

bool websocket_is_requested(const HttpHead *request)
{
    return http_head_upgrade(request) && http_header_has_token(request, "Upgrade", "websocket");
}

char **websocket_protocols(const HttpHead *request)
{
    g_autoptr(GStrvBuilder) protocols = g_strv_builder_new();
    for (size_t i = 0; i < request->header_count; i++) {
        if (g_ascii_strcasecmp(request->headers[i].name, "Sec-WebSocket-Protocol") != 0)
            continue;
        g_auto(GStrv) names = g_strsplit(request->headers[i].value, ",", -1);
        for (char **name = names; *name; name++)
            if (*g_strstrip(*name))
                g_strv_builder_add(protocols, *name);
    }
    return g_strv_builder_end(protocols);
}

WebSocket *websocket_accept(HttpExchange *exchange, const char *protocol, GError **error)
{
    const HttpHead *request = exchange->request;
    const char *key = http_header_get(request, "Sec-WebSocket-Key");
    if (!websocket_is_requested(request) || !g_str_equal(request->method, "GET") || !is_key(key) ||
        g_strcmp0(http_header_get(request, "Sec-WebSocket-Version"), "13") != 0 ||
        !http_body_is_done(&exchange->body)) {
        http_header_set(exchange->response, "Sec-WebSocket-Version", "13");
        error_set(error, ERROR_INVALID, "this needs a WebSocket handshake of version 13");
        return NULL;
    }
    g_autofree char *proof = accept_value(key);
    http_header_set(exchange->response, "Sec-WebSocket-Accept", proof);
    if (protocol)
        http_header_set(exchange->response, "Sec-WebSocket-Protocol", protocol);
    return http_respond_upgrade(exchange, "websocket", error)
               ? websocket_new(exchange->stream, true)
               : NULL;
}

static bool is_protocol_offered(const HttpHead *request, const HttpHead *response)
{
    g_auto(GStrv) offered = websocket_protocols(request);
    g_auto(GStrv) chosen = websocket_protocols(response);
    return !chosen[0] || (!chosen[1] && g_strv_contains((const char *const *)offered, chosen[0]));
}

WebSocket *websocket_connect(Stream *stream, HttpHead *request, Deadline deadline,
                             HttpHead **ret_refusal, GError **error)
{
    guchar nonce[KEY_SIZE];
    random_bytes(nonce, sizeof nonce);
    g_autofree char *key = g_base64_encode(nonce, sizeof nonce);
    g_autofree char *proof = accept_value(key);
    http_header_set(request, "Connection", "Upgrade");
    http_header_set(request, "Upgrade", "websocket");
    http_header_set(request, "Sec-WebSocket-Version", "13");
    http_header_set(request, "Sec-WebSocket-Key", key);
    g_autoptr(HttpHead) response = http_call(stream, request, NULL, 0, deadline, error);
    if (!response)
        return NULL;
    if (response->status == 101 && websocket_is_requested(response) &&
        !http_header_get(response, "Sec-WebSocket-Extensions") &&
        is_protocol_offered(request, response) &&
        g_strcmp0(http_header_get(response, "Sec-WebSocket-Accept"), proof) == 0)
        return websocket_new(stream, false);
    error_set(error, ERROR_PROTOCOL, "the WebSocket handshake failed with status %d",
              response->status);
    if (ret_refusal && response->status != 101)
        *ret_refusal = g_steal_pointer(&response);
    return NULL;
}
