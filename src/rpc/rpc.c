#include "rpc/rpc.h"

#include "base/cleanup.h"
#include "base/public_error.h"
#include "base/socket.h"
#include "base/thread.h"

#include <poll.h>
#include <string.h>

#define STREAM_TIMEOUT SECONDS(30)
#define PACKET_TIMEOUT SECONDS(10)
#define MAX_CALLS 128
/* A caller that gave up has freed its place, while its handler still runs. */
#define MAX_HANDLERS (2 * MAX_CALLS)

/* ---- Calls and answers, whichever transport carries them. */

typedef struct {
    json_t *json;
    int fds[RPC_MAX_FDS];
} Message;

#define MESSAGE_INIT ((Message){NULL, {-1, -1}})

static void message_clear(Message *message)
{
    g_clear_pointer(&message->json, json_decref);
    for (size_t i = 0; i < RPC_MAX_FDS; i++)
        fd_clear(&message->fds[i]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Message, message_clear)

static Message message_steal(Message *message)
{
    Message stolen = *message;
    *message = MESSAGE_INIT;
    return stolen;
}

static char *format_message(const json_t *json, size_t max_size, GError **error)
{
    g_autofree char *text = json_format(json);
    if (!text)
        error_set(error, ERROR_INTERNAL, "the message cannot be written as JSON");
    else if (strlen(text) > max_size)
        error_set(error, ERROR_TOO_LARGE, "the message is over %zu bytes", max_size);
    else
        return g_steal_pointer(&text);
    return NULL;
}

static json_t *call_to_json(const RpcRequest *request)
{
    return json_pack("{s:s, s:O*}", "method", request->method, "params", request->params);
}

static json_t *failure_to_json(const GError *error)
{
    return json_pack("{s:o}", "error", error_to_json(error));
}

static json_t *dispatch(const RpcMethod *const *tables, const char *name, RpcCall *call,
                        GError **error)
{
    for (; name && *tables; tables++)
        for (const RpcMethod *method = *tables; method->name; method++)
            if (g_str_equal(method->name, name))
                return method->handle(call, error);
    error_set(error, ERROR_INVALID, "unknown method `%.64s`", name ? name : "");
    return NULL;
}

static Message answer_call(const RpcMethod *const *tables, void *context, Stream *connection,
                           Message *request)
{
    RpcCall call = {context, json_object_get(request->json, "params"), connection, -1,
                    request->fds};
    g_autoptr(GError) error = NULL;
    json_t *result = dispatch(tables, json_get_string(request->json, "method"), &call, &error);
    if (result)
        return (Message){json_pack("{s:o}", "result", result), {call.result_fd, -1}};
    fd_clear(&call.result_fd);
    if (!error)
        error_set(&error, ERROR_INTERNAL, "the result cannot be written as JSON");
    return (Message){failure_to_json(error), {-1, -1}};
}

static json_t *read_answer(Message *answer, const RpcRequest *request, GError **error)
{
    json_t *result = json_object_get(answer->json, "result");
    if (!result)
        error_set_from_json(error, json_object_get(answer->json, "error"));
    else if (request->ret_fd)
        *request->ret_fd = g_steal_fd(&answer->fds[0]);
    return json_incref(result);
}

/* ---- Over a stream. */

static bool send_frame(Stream *connection, const json_t *json, GError **error)
{
    g_autofree char *text = format_message(json, RPC_MESSAGE_MAX, error);
    if (!text)
        return false;
    uint32_t length = GUINT32_TO_LE((uint32_t)strlen(text));
    g_autoptr(GString) frame = g_string_new_len((const char *)&length, sizeof length);
    g_string_append(frame, text);
    return stream_write(connection, frame->str, frame->len, deadline_in(STREAM_TIMEOUT), error);
}

static json_t *receive_frame(Stream *connection, RpcLimit limit, GError **error)
{
    uint32_t length = 0;
    if (!stream_read_exact(connection, &length, sizeof length, limit.deadline, error))
        return NULL;
    size_t size = GUINT32_FROM_LE(length);
    if (size > limit.size) {
        error_set(error, ERROR_PROTOCOL, "the message is over %zu bytes", limit.size);
        return NULL;
    }
    g_autofree char *text = g_malloc(size);
    return stream_read_exact(connection, text, size, deadline_in(STREAM_TIMEOUT), error)
               ? json_parse(text, size, error)
               : NULL;
}

static json_t *report_broken(const RpcRequest *request, const GError *cause, GError **error)
{
    error_set(error, error_is(cause, ERROR_TIMEOUT) ? ERROR_TIMEOUT : ERROR_UNAVAILABLE, "%s: %s",
              request->method, cause->message);
    error_add_detail(error, "reason", "rpc_broken");
    return NULL;
}

bool rpc_error_is_broken(const GError *error)
{
    return error && g_strcmp0(error_detail(error, "reason"), "rpc_broken") == 0;
}

/* Returns the message that ends the call. */
static json_t *exchange(Stream *connection, const RpcRequest *request, GError **error)
{
    auto_json json_t *call = call_to_json(request);
    if (!send_frame(connection, call, error))
        return NULL;
    for (;;) {
        auto_json json_t *message =
            receive_frame(connection, (RpcLimit){RPC_MESSAGE_MAX, request->deadline}, error);
        json_t *event = json_object_get(message, "event");
        if (!event)
            return g_steal_pointer(&message);
        if (request->on_event && !request->on_event(event, request->event_data)) {
            error_set(error, ERROR_CLOSED, "the caller gave up");
            return NULL;
        }
    }
}

json_t *rpc_call(Stream *connection, const RpcRequest *request, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_auto(Message) answer = MESSAGE_INIT;
    answer.json = exchange(connection, request, &cause);
    Deadline deadline = deadline_in(STREAM_TIMEOUT);
    if (json_get_bool(answer.json, "has_fd") && request->is_relayed)
        stream_read_exact(connection, &(char){0}, 1, deadline, &cause);
    else if (json_get_bool(answer.json, "has_fd"))
        answer.fds[0] = socket_receive_fd(stream_fd(connection), deadline, &cause);
    return cause ? report_broken(request, cause, error) : read_answer(&answer, request, error);
}

json_t *rpc_call_unix(const char *path, const RpcRequest *request, GError **error)
{
    g_autoptr(GError) cause = NULL;
    int fd = socket_connect_unix(path, &cause);
    if (fd < 0)
        return report_broken(request, cause, error);
    g_autoptr(Stream) connection = stream_new(fd);
    return rpc_call(connection, request, error);
}

bool rpc_emit(RpcCall *call, json_t *event, GError **error)
{
    auto_json json_t *message = json_pack("{s:o}", "event", event);
    return send_frame(call->connection, message, error);
}

bool rpc_serve_call(Stream *connection, const RpcMethod *const *tables, void *context,
                    RpcLimit limit)
{
    g_auto(Message) request = MESSAGE_INIT;
    request.json = receive_frame(connection, limit, NULL);
    if (!request.json)
        return false;
    g_auto(Message) answer = answer_call(tables, context, connection, &request);
    int fd = answer.fds[0];
    if (json_object_get(answer.json, "result"))
        json_object_set_new(answer.json, "has_fd", json_boolean(fd >= 0));
    return send_frame(connection, answer.json, NULL) &&
           (fd < 0 || socket_send_fd(stream_fd(connection), fd, deadline_in(STREAM_TIMEOUT), NULL));
}

void rpc_serve_connection(Stream *connection, const RpcMethod *const *tables, void *context)
{
    while (rpc_serve_call(connection, tables, context, (RpcLimit){RPC_MESSAGE_MAX, DEADLINE_NEVER}))
        ;
}

static void serve_accepted(Stream *connection, void *data)
{
    const RpcServer *server = data;
    rpc_serve_connection(connection, server->tables, server->context);
}

bool rpc_serve(int listener, const RpcServer *server, GError **error)
{
    return socket_serve(listener, serve_accepted, (void *)server, error);
}

/* ---- Over a channel. One thread reads it, and wakes a Waiter for each answer or starts a Job for
 * each call. `lock` guards all that follows it in the struct. */

struct Channel {
    int fd;
    ChannelService service;
    GMutex lock;
    GCond has_room;
    GQueue waiters;
    int64_t last_id;
    int handler_count;
    bool has_ended;
};

typedef struct {
    int64_t id;
    GCond is_answered;
    Message answer;
} Waiter;

typedef struct {
    Channel *channel;
    Message request;
} Job;

static bool send_packet(Channel *channel, int64_t id, json_t *json, const int *fds, size_t fd_count,
                        GError **error)
{
    json_object_set_new(json, "id", json_integer(id));
    g_autofree char *text = format_message(json, CHANNEL_MAX_PACKET_SIZE, error);
    return text &&
           socket_send_packet(channel->fd, text, fds, fd_count, deadline_in(PACKET_TIMEOUT), error);
}

static bool receive_packet(Channel *channel, Message *message)
{
    deadline_wait_fd(DEADLINE_NEVER, channel->fd, POLLIN);
    ssize_t size = recv(channel->fd, NULL, 0, MSG_PEEK | MSG_TRUNC);
    if (size <= 0 || (size_t)size > channel->service.max_packet_size)
        return false;
    g_autofree char *text = g_malloc((size_t)size);
    if (socket_receive_packet(channel->fd, text, (size_t)size, message->fds, RPC_MAX_FDS))
        message->json = json_parse(text, (size_t)size, NULL);
    explicit_bzero(text, (size_t)size);
    return message->json;
}

/* Frees the job. If `error` is not NULL, the caller gets it as the answer. */
static void finish_job(Job *job, const GError *error)
{
    Channel *channel = job->channel;
    auto_json json_t *failure = error ? failure_to_json(error) : NULL;
    if (failure &&
        !send_packet(channel, json_get_int(job->request.json, "id"), failure, NULL, 0, NULL))
        channel_close(channel);
    message_clear(&job->request);
    g_free(job);
    SCOPE_LOCK(&channel->lock);
    if (--channel->handler_count == 0 && channel->has_ended)
        g_cond_broadcast(&channel->has_room);
}

static void *run_job(void *data)
{
    Job *job = data;
    g_autoptr(Channel) channel = channel_ref(job->channel);
    const RpcMethod *const tables[] = {channel->service.methods, NULL};
    Message answer = answer_call(tables, channel->service.context, NULL, &job->request);
    g_autoptr(GError) error = NULL;
    send_packet(channel, json_get_int(job->request.json, "id"), answer.json, answer.fds,
                answer.fds[0] >= 0, &error);
    message_clear(&answer);
    finish_job(job, error);
    return NULL;
}

static void start_job(Channel *channel, Message *request)
{
    Job *job = g_new(Job, 1);
    *job = (Job){channel, message_steal(request)};
    g_mutex_lock(&channel->lock);
    bool has_room = ++channel->handler_count <= MAX_HANDLERS;
    g_mutex_unlock(&channel->lock);
    g_autoptr(GError) error = NULL;
    if (!has_room)
        error_set(&error, ERROR_UNAVAILABLE, "too many calls are in progress");
    if (error || !thread_start("call", run_job, job, &error))
        finish_job(job, error);
}

static void deliver_answer(Channel *channel, Message *message)
{
    SCOPE_LOCK(&channel->lock);
    for (GList *link = channel->waiters.head; link; link = link->next) {
        Waiter *waiter = link->data;
        if (waiter->id == json_get_int(message->json, "id") && !waiter->answer.json) {
            waiter->answer = message_steal(message);
            g_cond_signal(&waiter->is_answered);
            return;
        }
    }
}

static void wind_down(Channel *channel)
{
    channel_close(channel);
    SCOPE_LOCK(&channel->lock);
    channel->has_ended = true;
    g_cond_broadcast(&channel->has_room);
    for (GList *link = channel->waiters.head; link; link = link->next)
        g_cond_signal(&((Waiter *)link->data)->is_answered);
    while (channel->handler_count > 0)
        g_cond_wait(&channel->has_room, &channel->lock);
}

static void *read_packets(void *data)
{
    g_autoptr(Channel) channel = data;
    for (;;) {
        g_auto(Message) message = MESSAGE_INIT;
        if (!receive_packet(channel, &message))
            break;
        if (json_get_string(message.json, "method"))
            start_job(channel, &message);
        else
            deliver_answer(channel, &message);
    }
    wind_down(channel);
    if (channel->service.on_end)
        channel->service.on_end(channel->service.context);
    return NULL;
}

Channel *channel_start(int fd, const ChannelService *service, GError **error)
{
    g_autoptr(Channel) channel = g_atomic_rc_box_new0(Channel);
    channel->fd = fd;
    channel->service = *service;
    g_mutex_init(&channel->lock);
    g_cond_init(&channel->has_room);
    if (thread_start("channel", read_packets, channel_ref(channel), error))
        return g_steal_pointer(&channel);
    channel_unref(channel);
    return NULL;
}

void channel_close(Channel *channel)
{
    shutdown(channel->fd, SHUT_RDWR);
}

Channel *channel_ref(Channel *channel)
{
    return g_atomic_rc_box_acquire(channel);
}

static void clear_channel(void *data)
{
    Channel *channel = data;
    fd_clear(&channel->fd);
    g_mutex_clear(&channel->lock);
    g_cond_clear(&channel->has_room);
}

void channel_unref(Channel *channel)
{
    if (channel)
        g_atomic_rc_box_release_full(channel, clear_channel);
}

static bool wait_on(Channel *channel, GCond *condition, Deadline deadline, GError **error)
{
    if (channel->has_ended)
        return fail(error, ERROR_UNAVAILABLE, "the peer has gone");
    return g_cond_wait_until(condition, &channel->lock, deadline) ||
           fail(error, ERROR_TIMEOUT, "the peer did not answer in time");
}

static bool enlist(Channel *channel, GList *link, Deadline deadline, GError **error)
{
    SCOPE_LOCK(&channel->lock);
    while (channel->waiters.length >= MAX_CALLS)
        if (!wait_on(channel, &channel->has_room, deadline, error))
            return false;
    ((Waiter *)link->data)->id = ++channel->last_id;
    g_queue_push_tail_link(&channel->waiters, link);
    return true;
}

static bool await_answer(Channel *channel, const RpcRequest *request, Waiter *waiter,
                         GError **error)
{
    GList link = {waiter};
    if (!enlist(channel, &link, request->deadline, error))
        return false;
    auto_json json_t *call = call_to_json(request);
    bool is_well = send_packet(channel, waiter->id, call, request->fds, request->fd_count, error);
    SCOPE_LOCK(&channel->lock);
    while (is_well && !waiter->answer.json)
        is_well = wait_on(channel, &waiter->is_answered, request->deadline, error);
    g_queue_unlink(&channel->waiters, &link);
    g_cond_broadcast(&channel->has_room);
    return is_well;
}

json_t *channel_call(Channel *channel, const RpcRequest *request, GError **error)
{
    Waiter waiter = {.answer = MESSAGE_INIT};
    g_cond_init(&waiter.is_answered);
    bool is_answered = await_answer(channel, request, &waiter, error);
    g_cond_clear(&waiter.is_answered);
    g_auto(Message) answer = waiter.answer;
    if (is_answered)
        return read_answer(&answer, request, error);
    error_prefix(error, "%s", request->method);
    return NULL;
}
