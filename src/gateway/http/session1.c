#include "gateway/http/session1.h"

#define LINGER_TIME SECONDS(2)

struct Session1 {
    Forwarder *forwarder;
    Transport *guest;
    Deadline deadline; /* while there is no request */
    bool is_lingering;
    GString *partial_head;

    Forward *forward; /* NULL between requests */
    HttpExchange served;
    Http1 codec;
};

Session1 *session1_new(Forwarder *forwarder)
{
    Session1 session = {forwarder, forwarder->pool.flow->guest, deadline_in(FORWARD_HEAD_TIMEOUT),
                        .partial_head = g_string_sized_new(511)};
    return g_memdup2(&session, sizeof session);
}

void session1_free(Session1 *session)
{
    if (!session)
        return;
    http1_clear(&session->codec);
    forward_free(session->forward);
    g_string_free(session->partial_head, TRUE);
    g_free(session);
}

/* Closing with unread input resets the connection, and the guest could lose our answer. */
static bool linger(Session1 *session)
{
    if (!session->is_lingering) {
        stream_end_writing(session->guest->stream);
        pool_clear(&session->forwarder->pool);
        session->is_lingering = true;
        session->deadline = deadline_in(LINGER_TIME);
    }
    static char discarded[65536];
    size_t count = 0;
    Progress progress = transport_read(session->guest, discarded, sizeof discarded, &count);
    return (count > 0 || progress == PROGRESS_WAITING) &&
           !task_is_past(session->guest->task, session->deadline);
}

static void begin_exchange(Session1 *session, HttpHead *request)
{
    Stream *stream = session->guest->stream;
    session->forward = forward_new(session->forwarder, request);
    Exchange *exchange = &session->forward->exchange;
    request = exchange->request.head;
    exchange->must_close = !http_head_keeps_alive(request);
    session->served =
        (HttpExchange){request, .stream = stream, .body = http_body_of_request(stream, request)};
    session->codec = http1_serve(&session->served, &exchange->request, &exchange->response);
}

/* Returns false if the guest is done or slow. */
static bool read_head(Session1 *session)
{
    Transport *guest = session->guest;
    GString *text = session->partial_head;
    if (!transport_take_readable(guest))
        return !task_is_past(guest->task, session->deadline);
    g_autoptr(GError) error = NULL;
    bool is_first_piece = text->len == 0;
    short wait = 0;
    HttpHead *request = http_head_try_gather(guest->stream, text, &wait, &error) > 0
                            ? http_request_parse(text->str, text->len, &error)
                            : NULL;
    transport_note_use(guest, wait);
    if (wait && is_first_piece && text->len > 0)
        session->deadline = deadline_in(FORWARD_HEAD_TIMEOUT);
    if (wait || error_is(error, ERROR_CLOSED))
        return wait;
    g_string_truncate(text, 0);
    begin_exchange(session, request);
    if (!request)
        forward_refuse_malformed(session->forward, error);
    return true;
}

/* Returns false if the guest has gone. */
static bool read_body(Session1 *session)
{
    Exchange *exchange = &session->forward->exchange;
    if (http_body_is_done(&session->served.body))
        return session->codec.is_tunnel || exchange->response.has_ended ||
               transport_peek(session->guest) != PROGRESS_FAILED;
    if (!http1_wants_read(&session->codec) || !transport_take_readable(session->guest))
        return true;
    short wait = 0;
    http1_read(&session->codec, &wait, &exchange->request.failure);
    transport_note_use(session->guest, wait);
    if (error_is(exchange->request.failure, ERROR_PROTOCOL))
        forward_refuse_malformed(session->forward, exchange->request.failure);
    return !error_is(exchange->request.failure, ERROR_CLOSED);
}

/* Returns false if the response can never be whole. TLS must not then say that it closes. */
static bool write_response(Session1 *session)
{
    const Exchange *exchange = &session->forward->exchange;
    if (!http1_wants_write(&session->codec))
        return !exchange->response.failure;
    if (session->guest->is_full)
        return true;
    short wait = 0;
    session->served.must_close |= exchange->must_close;
    bool is_written = http1_write(&session->codec, &wait, NULL);
    transport_note_use(session->guest, wait);
    return is_written;
}

static bool end_exchange(Session1 *session)
{
    http1_clear(&session->codec);
    g_clear_pointer(&session->forward, forward_free);
    session->deadline = session->guest->last_used + FORWARD_KEEP_ALIVE_TIMEOUT;
    return !session->served.must_close || linger(session);
}

bool session1_advance(Session1 *session)
{
    Pool *pool = &session->forwarder->pool;
    if (session->is_lingering)
        return linger(session);
    if (session->forward && flow_refresh(pool->flow))
        forward_review(session->forward);
    pool_receive(pool);
    bool is_new = !session->forward;
    if (is_new && !read_head(session)) {
        stream_end_writing(session->guest->stream);
        return false;
    }
    if (!session->forward)
        return true;
    /* A guest that has half-closed behind its request still gets an answer that is ready at once.
     */
    if (!(is_new && session->forward->exchange.request.has_ended) && !read_body(session))
        return false;
    forward_advance(session->forward);
    if (pool->flow->is_cut || !forward_check_silence(session->forward))
        return false;
    pool_send(pool);
    return write_response(session) &&
           (!http1_has_sent_all(&session->codec) || end_exchange(session));
}
