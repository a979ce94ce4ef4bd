#include "gateway/http/session2.h"

/* Of all connections together, as each request may hold its windows in memory. */
#define MAX_REQUESTS 512

typedef struct {
    Http2Stream stream;
    Forward *forward;
} Request;

struct Session2 {
    Forwarder *forwarder;
    Transport *guest;
    Http2 *codec;
    GQueue requests;
    int64_t idle_since;
};

static int request_count;

static void record_refusal(const Session2 *session, HttpHead *head, const char *reason,
                           const char *detail)
{
    Exchange refused = {session->forwarder->pool.flow, .request.head = head};
    exchange_record_denial(&refused, "platform", reason, detail);
}

static void record_fault(const char *message, void *session)
{
    record_refusal(session, NULL, "malformed", message);
}

static Http2Stream *accept_request(HttpHead *head, const GError *fault, void *data)
{
    Session2 *session = data;
    if (request_count == MAX_REQUESTS) {
        record_refusal(session, head, "too_many_connections", "too many HTTP/2 requests are open");
        http_head_free(head);
        return NULL;
    }
    request_count++;
    Forward *forward = forward_new(session->forwarder, head);
    if (!head)
        forward_refuse_malformed(forward, fault);
    Request *request = g_new(Request, 1);
    *request = (Request){{&forward->exchange.request, &forward->exchange.response}, forward};
    g_queue_push_tail(&session->requests, request);
    return &request->stream;
}

static void request_free(void *data)
{
    Request *request = data;
    http2_detach(&request->stream);
    forward_free(request->forward);
    g_free(request);
    request_count--;
}

Session2 *session2_new(Forwarder *forwarder)
{
    Session2 *session = g_new(Session2, 1);
    Transport *guest = forwarder->pool.flow->guest;
    *session =
        (Session2){forwarder, guest,
                   http2_serve(guest->stream, (Http2Server){accept_request, record_fault, session}),
                   .idle_since = guest->last_used};
    return session;
}

void session2_free(Session2 *session)
{
    if (!session)
        return;
    g_queue_clear_full(&session->requests, request_free);
    http2_free(session->codec);
    g_free(session);
}

/* Returns false if they have been silent for too long. */
static bool advance_requests(Session2 *session)
{
    for (GList *link = session->requests.head, *next = NULL; link; link = next) {
        Request *request = link->data;
        next = link->next;
        if (request->stream.is_closed || request->stream.has_sent_all) {
            request_free(request);
            g_queue_delete_link(&session->requests, link);
            session->idle_since = session->guest->last_used;
            continue;
        }
        forward_advance(request->forward);
        if (!forward_check_silence(request->forward))
            return false;
    }
    return true;
}

bool session2_advance(Session2 *session)
{
    Pool *pool = &session->forwarder->pool;
    if (session->requests.head && flow_refresh(pool->flow))
        for (GList *link = session->requests.head; link && !pool->flow->is_cut; link = link->next)
            forward_review(((Request *)link->data)->forward);
    pool_receive(pool);
    http2_receive(session->codec, session->guest);
    if (!advance_requests(session) || pool->flow->is_cut)
        return false;
    pool_send(pool);
    bool is_idle = !session->requests.head &&
                   task_is_past(pool->flow->task, session->idle_since + FORWARD_KEEP_ALIVE_TIMEOUT);
    if (is_idle || forwarder_is_spent(session->forwarder))
        http2_go_away(session->codec);
    http2_send(session->codec, session->guest);
    return !is_idle && !http2_is_over(session->codec);
}
