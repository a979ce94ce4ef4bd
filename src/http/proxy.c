#include "http/proxy.h"

#include <poll.h>

#define FILTER_STEP 65536

bool http_proxy_can_pass(const HttpMessage *reply, const HttpMessage *response)
{
    if (reply->head || reply->interim.length > 0)
        return true;
    return http_message_size(reply) > 0 ? http_message_size(response) == 0
                                        : reply->has_ended && !response->has_ended;
}

static bool pass_heads(const HttpProxy *proxy, HttpMessage *reply, HttpMessage *response,
                       GError **error)
{
    while (reply->interim.length > 0) {
        if (proxy->on_response &&
            !proxy->on_response(reply->interim.head->data, proxy->data, error))
            return false;
        g_queue_push_tail(&response->interim, g_queue_pop_head(&reply->interim));
    }
    if (reply->head && proxy->on_response && !proxy->on_response(reply->head, proxy->data, error))
        return false;
    if (reply->head)
        response->head = g_steal_pointer(&reply->head);
    return true;
}

bool http_proxy_pass(const HttpProxy *proxy, HttpMessage *reply, HttpMessage *response,
                     GError **error)
{
    if (!pass_heads(proxy, reply, response, error))
        return false;
    size_t size = MIN(http_message_size(reply), FILTER_STEP);
    if (size > 0 && !proxy->filter) {
        http_message_move_body(reply, response);
    } else if (size > 0 && proxy->transform) {
        if (!proxy->transform(reply, http_message_buffer(response), proxy->data, error))
            return false;
    } else if (size > 0) {
        if (!proxy->filter(http_message_bytes(reply), size, http_message_buffer(response),
                           proxy->data, error))
            return false;
        http_message_take(reply, size);
    }
    if (!reply->has_ended || http_message_size(reply) > 0)
        return true;
    if (reply->trailers && proxy->on_trailers)
        proxy->on_trailers(reply->trailers, proxy->data);
    response->trailers = g_steal_pointer(&reply->trailers);
    response->has_ended =
        !proxy->filter || proxy->filter("", 0, http_message_buffer(response), proxy->data, error);
    return response->has_ended;
}

/* One of the two connections, and the poll() events that its reading and writing wait for. */
typedef struct {
    Http1 codec;
    short read_wait, write_wait;
} Side;

typedef struct {
    HttpExchange *exchange;
    const HttpProxy *proxy;
    HttpMessage request, reply, response;
    Side client, server;
    bool has_moved;
} Relay;

static bool read_side(Relay *relay, Side *side, GError **error)
{
    if (side->read_wait || !http1_wants_read(&side->codec))
        return true;
    relay->has_moved = true;
    return http1_read(&side->codec, &side->read_wait, error);
}

static bool write_side(Relay *relay, Side *side, GError **error)
{
    if (side->write_wait || !http1_wants_write(&side->codec))
        return true;
    relay->has_moved = true;
    return http1_write(&side->codec, &side->write_wait, error);
}

static bool pass_reply(Relay *relay, GError **error)
{
    if (!http_proxy_can_pass(&relay->reply, &relay->response))
        return true;
    relay->has_moved = true;
    const HttpHead *own = relay->exchange->response;
    bool has_head = relay->reply.head;
    if (!http_proxy_pass(relay->proxy, &relay->reply, &relay->response, error))
        return false;
    for (size_t i = 0; has_head && i < own->header_count; i++)
        http_header_add(relay->response.head, own->headers[i].name, own->headers[i].value);
    return true;
}

static bool await_sides(Relay *relay, GError **error)
{
    Side *client = &relay->client, *server = &relay->server;
    short server_events = (short)(server->read_wait | server->write_wait);
    short client_events = (short)(client->read_wait | client->write_wait);
    /* With the request sent, all that the client can tell us is that it has left. */
    bool watches_client = http1_has_sent_all(&server->codec) || server->codec.is_deaf;
    short leaving = client->codec.is_tunnel ? 0 : POLLRDHUP;
    struct pollfd watched[] = {
        {client_events ? stream_fd(client->codec.stream) : -1, client_events},
        {server_events ? stream_fd(server->codec.stream) : -1, server_events},
        {watches_client ? stream_fd(client->codec.stream) : -1, leaving}};
    int64_t timeout = relay->proxy->idle_timeout;
    Deadline deadline = timeout ? deadline_in(timeout) : DEADLINE_NEVER;
    int ready = deadline_poll(watched, G_N_ELEMENTS(watched), relay->has_moved ? 0 : deadline);
    if (ready < 0)
        return fail_errno(error, "poll");
    if (ready == 0 && !relay->has_moved)
        return fail(error, ERROR_TIMEOUT, "nothing moved for %d seconds",
                    (int)(timeout / SECONDS(1)));
    if (watched[2].revents && !watched[0].revents && !watched[1].revents && !relay->has_moved)
        return fail(error, ERROR_CLOSED, "the client has gone");
    if (watched[0].revents)
        client->read_wait = client->write_wait = 0;
    if (watched[1].revents)
        server->read_wait = server->write_wait = 0;
    return true;
}

static bool run_relay(Relay *relay, GError **error)
{
    for (unsigned turn = 1;; turn++) {
        relay->has_moved = false;
        if (!read_side(relay, &relay->client, error) || !write_side(relay, &relay->server, error) ||
            !read_side(relay, &relay->server, error) || !pass_reply(relay, error) ||
            !write_side(relay, &relay->client, error))
            return false;
        if (http1_has_sent_all(&relay->client.codec))
            return true;
        /* While one direction runs, the other is still looked at now and then. */
        if ((!relay->has_moved || turn % 8 == 0) && !await_sides(relay, error))
            return false;
    }
}

bool http_proxy(HttpExchange *exchange, Stream *upstream, const HttpProxy *proxy, GError **error)
{
    Relay relay = {exchange, proxy, .request.head = exchange->request};
    relay.client.codec = http1_serve(exchange, &relay.request, &relay.response);
    relay.server.codec = http1_ask(upstream, &relay.request, &relay.reply);
    exchange->is_finished = run_relay(&relay, error);
    http1_clear(&relay.client.codec);
    http1_clear(&relay.server.codec);
    relay.request.head = NULL;
    http_message_clear(&relay.request);
    http_message_clear(&relay.reply);
    http_message_clear(&relay.response);
    return exchange->is_finished;
}
