/* One rule bounds every flood of frames (resets, PINGs, SETTINGS, CONTINUATIONs, priorities, empty
 * DATA, streams that we have to refuse), whatever limits this nghttp2 has of its own. Each frame
 * from the peer adds one to `debt`. Each head or piece of a body that we send, each piece that we
 * get, and the passing of time pay some off. Too much debt ends the connection. */
#include "gateway/http/http2.h"

#include "gateway/http/fields.h"
#include "http/http1.h"

#include <string.h>

#define MAX_DEBT 1000
#define DEBT_PAID_BY_WORK 8
#define DEBT_PAID_EVERY MILLISECONDS(20)

#define BUFFER_SIZE 65536
#define MAX_INTERIM_RESPONSES 16

/* A stream's window grows as its bytes pass, as a far server needs megabytes on their way. */
#define GUEST_WINDOW NGHTTP2_INITIAL_WINDOW_SIZE
#define SERVER_WINDOW (128 << 10)
#define MAX_WINDOW ((size_t)4 << 20)
#define WINDOW_GROWTH 4
#define CONNECTION_WINDOW (64 << 20)
/* Of what all windows of the process have grown by. */
#define MAX_GROWTH ((size_t)48 << 20)

struct Http2 {
    nghttp2_session *session;
    Stream *stream;
    Http2Server server; /* zeros at the client's end */
    bool is_tls, is_going_away, has_said_goodbye, has_failed, has_news;
    GQueue streams;
    GHashTable *by_id;
    FieldReader fields; /* one block arrives at a time */
    GString *output;
    size_t output_sent;
    int64_t debt, debt_paid_at;
    const char *fault; /* why a callback has ended the connection */
};

static size_t total_growth;

static size_t first_window(const Http2 *connection)
{
    return connection->server.accept ? GUEST_WINDOW : SERVER_WINDOW;
}

static Http2Stream *find_stream(const Http2 *connection, int32_t id)
{
    return g_hash_table_lookup(connection->by_id, GINT_TO_POINTER(id));
}

static void attach(Http2 *connection, Http2Stream *stream, int32_t id)
{
    stream->connection = connection;
    stream->id = id;
    stream->window = first_window(connection);
    stream->link = (GList){stream};
    g_queue_push_tail_link(&connection->streams, &stream->link);
    g_hash_table_insert(connection->by_id, GINT_TO_POINTER(id), stream);
}

static void reset(Http2Stream *stream, uint32_t code)
{
    if (!stream->is_closed && !stream->is_reset)
        nghttp2_submit_rst_stream(stream->connection->session, NGHTTP2_FLAG_NONE, stream->id, code);
    stream->is_reset = true;
}

/* Never NO_ERROR, which would pass a cut message off as whole. */
static uint32_t reset_code_of(const GError *failure, uint32_t otherwise)
{
    const char *text = failure ? error_detail(failure, "reset") : NULL;
    uint32_t code = text ? (uint32_t)g_ascii_strtoull(text, NULL, 10) : NGHTTP2_NO_ERROR;
    return code == NGHTTP2_NO_ERROR ? otherwise : code;
}

void http2_detach(Http2Stream *stream)
{
    Http2 *connection = stream->connection;
    if (!connection)
        return;
    bool has_answered = connection->server.accept && stream->has_sent_all;
    reset(stream, has_answered ? NGHTTP2_NO_ERROR
                               : reset_code_of(stream->outgoing->failure, NGHTTP2_CANCEL));
    total_growth -= stream->window - first_window(connection);
    g_queue_unlink(&connection->streams, &stream->link);
    g_hash_table_remove(connection->by_id, GINT_TO_POINTER(stream->id));
    stream->connection = NULL;
}

static bool is_unfinished(const HttpMessage *message)
{
    return !message->has_ended && !message->failure;
}

static bool fail_connection(Http2 *connection, ErrorCode code, const char *message)
{
    connection->has_failed = true;
    for (GList *link = connection->streams.head; link; link = link->next) {
        Http2Stream *stream = link->data;
        stream->is_closed = true;
        if (is_unfinished(stream->incoming))
            error_set(&stream->incoming->failure, code, "%s", message);
    }
    return false;
}

static void report_fault(const Http2 *connection, const char *message)
{
    if (connection->server.on_fault)
        connection->server.on_fault(message, connection->server.data);
}

static void pay_debt(Http2 *connection, int64_t amount)
{
    connection->debt = MAX(connection->debt - amount, 0);
}

static int on_begin_frame(nghttp2_session *session, G_GNUC_UNUSED const nghttp2_frame_hd *header,
                          void *data)
{
    Http2 *connection = data;
    if (++connection->debt <= MAX_DEBT &&
        nghttp2_session_get_outbound_queue_size(session) <= MAX_DEBT)
        return 0;
    connection->fault = "too many HTTP/2 frames that carry nothing";
    return NGHTTP2_ERR_CALLBACK_FAILURE;
}

/* nghttp2 tells of a frame of an unknown type only if it has been asked to unpack it. */
static int ignore_extension(G_GNUC_UNUSED nghttp2_session *session, G_GNUC_UNUSED void **payload,
                            G_GNUC_UNUSED const nghttp2_frame_hd *header, G_GNUC_UNUSED void *data)
{
    return NGHTTP2_ERR_CANCEL;
}

/* The last block may have been abandoned half-way. */
static int on_begin_headers(G_GNUC_UNUSED nghttp2_session *session,
                            G_GNUC_UNUSED const nghttp2_frame *frame, void *data)
{
    field_reader_clear(&((Http2 *)data)->fields);
    return 0;
}

static int on_header(G_GNUC_UNUSED nghttp2_session *session,
                     G_GNUC_UNUSED const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size,
                     G_GNUC_UNUSED uint8_t flags, void *data)
{
    Http2 *connection = data;
    if (field_reader_add(&connection->fields, (const char *)name, (const char *)value,
                         name_size + value_size))
        return 0;
    connection->fault = "an HTTP/2 head is far too large";
    return NGHTTP2_ERR_CALLBACK_FAILURE;
}

static void take_request(Http2 *connection, int32_t id, bool has_body)
{
    g_autoptr(GError) fault = NULL;
    HttpHead *request = field_reader_finish(&connection->fields, has_body, &fault);
    Http2Stream *stream = connection->server.accept(request, fault, connection->server.data);
    if (stream)
        attach(connection, stream, id);
    else
        nghttp2_submit_rst_stream(connection->session, NGHTTP2_FLAG_NONE, id,
                                  NGHTTP2_REFUSED_STREAM);
}

static void take_response(Http2Stream *stream, bool has_body)
{
    HttpMessage *reply = stream->incoming;
    g_autoptr(GError) fault = NULL;
    HttpHead *head = field_reader_finish(&stream->connection->fields, has_body, &fault);
    stream->has_heard = true;
    if (!head || (head->status / 100 == 1 && stream->interim_count++ == MAX_INTERIM_RESPONSES)) {
        error_set(&reply->failure, ERROR_PROTOCOL, "%s",
                  fault ? fault->message : "upstream sent too many interim responses");
        http_head_free(head);
        return;
    }
    http_strip_hop_by_hop(head);
    if (head->status == 0)
        reply->trailers = head;
    else if (head->status < 200)
        g_queue_push_tail(&reply->interim, head);
    else
        reply->head = head;
}

/* A request's trailers are dropped: a server might take them for headers that no rule has seen. */
static int on_frame_received(G_GNUC_UNUSED nghttp2_session *session, const nghttp2_frame *frame,
                             void *data)
{
    Http2 *connection = data;
    bool is_head = frame->hd.type == NGHTTP2_HEADERS;
    bool is_last =
        (is_head || frame->hd.type == NGHTTP2_DATA) && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
    if (is_head && frame->headers.cat == NGHTTP2_HCAT_REQUEST && connection->server.accept)
        take_request(connection, frame->hd.stream_id, !is_last);
    connection->is_going_away |= frame->hd.type == NGHTTP2_GOAWAY;
    Http2Stream *stream = find_stream(connection, frame->hd.stream_id);
    if (!stream)
        return 0;
    stream->was_reset_by_peer |= frame->hd.type == NGHTTP2_RST_STREAM;
    if (is_head && !connection->server.accept && is_unfinished(stream->incoming))
        take_response(stream, !is_last);
    stream->incoming->has_ended |= is_last && !stream->incoming->failure;
    return 0;
}

static int on_data(nghttp2_session *session, G_GNUC_UNUSED uint8_t flags, int32_t id,
                   const uint8_t *bytes, size_t size, void *data)
{
    Http2Stream *stream = find_stream(data, id);
    if (stream && is_unfinished(stream->incoming)) {
        g_string_append_len(http_message_buffer(stream->incoming), (const char *)bytes,
                            (gssize)size);
        stream->uncredited += size;
        pay_debt(data, DEBT_PAID_BY_WORK);
    }
    return nghttp2_session_consume_connection(session, size);
}

static int on_invalid_frame(G_GNUC_UNUSED nghttp2_session *session,
                            G_GNUC_UNUSED const nghttp2_frame *frame, int code, void *data)
{
    report_fault(data, nghttp2_strerror(code));
    return 0;
}

static int on_frame_sent(G_GNUC_UNUSED nghttp2_session *session, const nghttp2_frame *frame,
                         void *data)
{
    if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA)
        return 0;
    pay_debt(data, DEBT_PAID_BY_WORK);
    Http2Stream *stream = find_stream(data, frame->hd.stream_id);
    if (stream && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
        stream->has_sent_all = true;
    return 0;
}

static int on_stream_closed(G_GNUC_UNUSED nghttp2_session *session, int32_t id, uint32_t code,
                            void *data)
{
    Http2 *connection = data;
    Http2Stream *stream = find_stream(connection, id);
    if (!stream)
        return 0;
    connection->has_news = stream->is_closed = true;
    if (!is_unfinished(stream->incoming))
        return 0;
    GError **failure = &stream->incoming->failure;
    stream->needs_http1 = code == NGHTTP2_HTTP_1_1_REQUIRED;
    stream->is_refused =
        !stream->has_heard && (code == NGHTTP2_REFUSED_STREAM || stream->needs_http1);
    if (!stream->was_reset_by_peer && !stream->is_refused) {
        error_set(failure, ERROR_PROTOCOL, "an HTTP/2 message is malformed");
        return 0;
    }
    char text[16];
    g_snprintf(text, sizeof text, "%u", code);
    error_set(failure, ERROR_CLOSED, "the stream was reset: %s", nghttp2_http2_strerror(code));
    error_add_detail(failure, "reset", text);
    return 0;
}

static ssize_t provide_body(nghttp2_session *session, int32_t id, uint8_t *buffer, size_t room,
                            uint32_t *flags, G_GNUC_UNUSED nghttp2_data_source *source, void *data)
{
    Http2Stream *stream = find_stream(data, id);
    if (!stream)
        return NGHTTP2_ERR_DEFERRED;
    HttpMessage *message = stream->outgoing;
    size_t size = MIN(http_message_size(message), room);
    stream->is_deferred = size == 0 && !message->has_ended;
    if (stream->is_deferred)
        return NGHTTP2_ERR_DEFERRED;
    memcpy(buffer, http_message_bytes(message), size);
    http_message_take(message, size);
    if (!message->has_ended || http_message_size(message) > 0)
        return (ssize_t)size;
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (message->trailers) {
        g_auto(FieldList) fields;
        field_list_init(&fields, message->trailers, false);
        if (nghttp2_submit_trailer(session, id, fields.items, fields.count) == 0)
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    }
    return (ssize_t)size;
}

/* NULL if the head is all of it, which gRPC tells from a head and an empty body. */
static const nghttp2_data_provider *provider_for(const HttpMessage *message)
{
    static const nghttp2_data_provider provider = {.read_callback = provide_body};
    bool is_bare = message->has_ended && http_message_size(message) == 0 && !message->trailers;
    return is_bare ? NULL : &provider;
}

void http2_ask(Http2 *connection, Http2Stream *stream)
{
    g_auto(FieldList) fields;
    field_list_init(&fields, stream->outgoing->head, connection->is_tls);
    int32_t id = connection->has_failed
                     ? -1
                     : nghttp2_submit_request(connection->session, NULL, fields.items, fields.count,
                                              provider_for(stream->outgoing), NULL);
    stream->has_sent_head = true;
    if (id > 0) {
        attach(connection, stream, id);
        return;
    }
    connection->is_going_away = stream->is_refused = true;
    error_set(&stream->incoming->failure, ERROR_CLOSED, "the peer closed the connection");
}

static void send_heads(Http2Stream *stream)
{
    nghttp2_session *session = stream->connection->session;
    HttpMessage *response = stream->outgoing;
    while (response->interim.length > 0) {
        g_autoptr(HttpHead) interim = g_queue_pop_head(&response->interim);
        g_auto(FieldList) fields;
        field_list_init(&fields, interim, false);
        nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, stream->id, NULL, fields.items,
                               fields.count, NULL);
    }
    if (!response->head)
        return;
    g_auto(FieldList) fields;
    field_list_init(&fields, response->head, false);
    nghttp2_submit_response(session, stream->id, fields.items, fields.count,
                            provider_for(response));
    stream->has_sent_head = true;
}

static void grow_window(Http2Stream *stream, size_t window)
{
    total_growth += window - stream->window;
    stream->window = window;
    stream->passed_since_growth = 0;
    nghttp2_session_set_local_window_size(stream->connection->session, NGHTTP2_FLAG_NONE,
                                          stream->id, (int32_t)window);
}

static void give_credit(Http2Stream *stream)
{
    size_t passed =
        stream->uncredited - MIN(http_message_size(stream->incoming), stream->uncredited);
    if (passed > 0)
        nghttp2_session_consume_stream(stream->connection->session, stream->id, passed);
    stream->uncredited -= passed;
    stream->passed_since_growth += passed;
    size_t larger = MIN(stream->window * WINDOW_GROWTH, MAX_WINDOW);
    /* The margin is for padding. Whoever reads ahead has a limit of its own. */
    if (stream->incoming->read_ahead > stream->window)
        grow_window(stream, stream->incoming->read_ahead + GUEST_WINDOW);
    else if (stream->passed_since_growth >= stream->window / 2 && larger > stream->window &&
             total_growth + larger <= MAX_GROWTH)
        grow_window(stream, larger);
}

static void prepare_stream(Http2Stream *stream)
{
    const HttpMessage *message = stream->outgoing;
    if (!stream->has_sent_head)
        send_heads(stream);
    if (stream->is_deferred && (http_message_size(message) > 0 || message->has_ended)) {
        stream->is_deferred = false;
        nghttp2_session_resume_data(stream->connection->session, stream->id);
    }
    if (message->failure && http_message_size(message) == 0)
        reset(stream, reset_code_of(message->failure, NGHTTP2_INTERNAL_ERROR));
    if (is_unfinished(stream->incoming))
        give_credit(stream);
}

bool http2_prepare(Http2 *connection)
{
    GString *output = connection->output;
    if (output->len > 0)
        return true;
    for (GList *link = connection->streams.head; link; link = link->next) {
        Http2Stream *stream = link->data;
        if (!stream->is_closed && !stream->is_reset)
            prepare_stream(stream);
    }
    for (ssize_t size = 1; size > 0 && output->len < BUFFER_SIZE;) {
        const uint8_t *bytes = NULL;
        size = nghttp2_session_mem_send(connection->session, &bytes);
        if (size < 0 && !connection->has_failed)
            return !fail_connection(connection, ERROR_INTERNAL, nghttp2_strerror((int)size));
        if (size > 0)
            g_string_append_len(output, (const char *)bytes, size);
    }
    return output->len > 0 || connection->has_news;
}

bool http2_write(Http2 *connection, short *ret_wait)
{
    GString *output = connection->output;
    *ret_wait = 0;
    connection->has_news = false;
    while (connection->output_sent < output->len) {
        g_autoptr(GError) error = NULL;
        ssize_t count = stream_try_write(connection->stream, output->str + connection->output_sent,
                                         output->len - connection->output_sent, ret_wait, &error);
        if (count < 0)
            return *ret_wait || fail_connection(connection, ERROR_CLOSED, error->message);
        connection->output_sent += (size_t)count;
    }
    connection->output_sent = g_string_truncate(output, 0)->len;
    return !http2_is_over(connection) ||
           fail_connection(connection, ERROR_PROTOCOL, "the peer broke the rules of HTTP/2");
}

bool http2_read(Http2 *connection, short *ret_wait)
{
    static uint8_t buffer[BUFFER_SIZE];
    g_autoptr(GError) error = NULL;
    ssize_t count = stream_try_read(connection->stream, buffer, sizeof buffer, ret_wait, &error);
    if (count <= 0)
        return *ret_wait ||
               fail_connection(connection, ERROR_CLOSED,
                               error ? error->message : "the peer closed the connection");
    int64_t periods = (g_get_monotonic_time() - connection->debt_paid_at) / DEBT_PAID_EVERY;
    connection->debt_paid_at += periods * DEBT_PAID_EVERY;
    pay_debt(connection, periods);
    ssize_t result = nghttp2_session_mem_recv(connection->session, buffer, (size_t)count);
    if (result >= 0)
        return true;
    const char *message = connection->fault ? connection->fault : nghttp2_strerror((int)result);
    report_fault(connection, message);
    nghttp2_session_terminate_session(connection->session, result == NGHTTP2_ERR_BAD_CLIENT_MAGIC
                                                               ? NGHTTP2_PROTOCOL_ERROR
                                                               : NGHTTP2_ENHANCE_YOUR_CALM);
    return fail_connection(connection, ERROR_PROTOCOL, message);
}

bool http2_is_over(Http2 *connection)
{
    return connection->has_failed ||
           (connection->output->len == 0 && !nghttp2_session_want_read(connection->session) &&
            !nghttp2_session_want_write(connection->session));
}

size_t http2_capacity(Http2 *connection)
{
    if (connection->is_going_away || connection->has_failed)
        return 0;
    return nghttp2_session_get_remote_settings(connection->session,
                                               NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
}

void http2_go_away(Http2 *connection)
{
    nghttp2_session *session = connection->session;
    if (!connection->has_said_goodbye)
        nghttp2_submit_goaway(session, NGHTTP2_FLAG_NONE,
                              nghttp2_session_get_last_proc_stream_id(session), NGHTTP2_NO_ERROR,
                              NULL, 0);
    connection->has_said_goodbye = true;
}

static const nghttp2_session_callbacks *callbacks(void)
{
    static nghttp2_session_callbacks *made;
    if (made)
        return made;
    nghttp2_session_callbacks_new(&made);
    nghttp2_session_callbacks_set_on_begin_frame_callback(made, on_begin_frame);
    nghttp2_session_callbacks_set_unpack_extension_callback(made, ignore_extension);
    nghttp2_session_callbacks_set_on_begin_headers_callback(made, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(made, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(made, on_frame_received);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(made, on_data);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(made, on_invalid_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(made, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(made, on_stream_closed);
    return made;
}

static Http2 *http2_new(Stream *stream, Http2Server server, bool is_tls)
{
    Http2 *connection = g_new(Http2, 1);
    *connection = (Http2){NULL,
                          stream,
                          server,
                          is_tls,
                          .by_id = g_hash_table_new(NULL, NULL),
                          .output = g_string_new(NULL),
                          .debt_paid_at = g_get_monotonic_time()};
    nghttp2_option *options = NULL;
    nghttp2_option_new(&options);
    nghttp2_option_set_no_auto_window_update(options, true);
    nghttp2_option_set_no_closed_streams(options, true);
    nghttp2_option_set_peer_max_concurrent_streams(options, 100); /* until its SETTINGS come */
    nghttp2_option_set_max_send_header_block_length(options, (size_t)16 * HTTP_MAX_HEAD_SIZE);
    for (int type = NGHTTP2_CONTINUATION + 1; type <= UINT8_MAX; type++)
        nghttp2_option_set_user_recv_extension_type(options, (uint8_t)type);
    /* Servers send such values, and clients of HTTP/1.1 never minded. */
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, !server.accept);
    (server.accept ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(
        &connection->session, callbacks(), connection, options);
    nghttp2_option_del(options);
    g_assert(connection->session);
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, HTTP2_MAX_STREAMS},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HTTP_MAX_HEAD_SIZE},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, (uint32_t)first_window(connection)},
        {server.accept ? NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES : NGHTTP2_SETTINGS_ENABLE_PUSH,
         server.accept ? 1 : 0},
    };
    nghttp2_submit_settings(connection->session, NGHTTP2_FLAG_NONE, settings,
                            G_N_ELEMENTS(settings));
    nghttp2_session_set_local_window_size(connection->session, NGHTTP2_FLAG_NONE, 0,
                                          CONNECTION_WINDOW);
    return connection;
}

Http2 *http2_serve(Stream *stream, Http2Server server)
{
    return http2_new(stream, server, false);
}

Http2 *http2_connect(Stream *stream, bool is_tls)
{
    return http2_new(stream, (Http2Server){0}, is_tls);
}

void http2_free(Http2 *connection)
{
    if (!connection)
        return;
    nghttp2_session_del(connection->session);
    g_hash_table_unref(connection->by_id);
    field_reader_clear(&connection->fields);
    g_string_free(connection->output, TRUE);
    g_free(connection);
}
