#include "rpc/channel.h"

#include "base/cleanup.h"
#include "base/thread.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define MAX_CALLS 128
/* A caller that gave up has freed its place, while its handler still runs. */
#define MAX_HANDLERS (2 * MAX_CALLS)
#define SEND_TIMEOUT SECONDS(10)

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
    json_t *json;
    int fds[CHANNEL_MAX_FDS];
} Packet;

typedef struct {
    int64_t id;
    GCond is_answered;
    Packet answer;
} Waiter;

typedef struct {
    Channel *channel;
    Packet packet;
} Job;

typedef struct {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(CHANNEL_MAX_FDS * sizeof(int))];
} Rights;

#define PACKET_INIT ((Packet){NULL, {-1, -1}})

static void packet_clear(Packet *packet)
{
    g_clear_pointer(&packet->json, json_decref);
    for (size_t i = 0; i < CHANNEL_MAX_FDS; i++)
        fd_clear(&packet->fds[i]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Packet, packet_clear)

static Packet packet_steal(Packet *packet)
{
    Packet stolen = *packet;
    *packet = PACKET_INIT;
    return stolen;
}

static ssize_t try_send(int fd, char *text, const int *fds, size_t fd_count)
{
    /* A gateway may not call sendmsg. */
    if (fd_count == 0)
        return send(fd, text, strlen(text), MSG_NOSIGNAL | MSG_DONTWAIT);
    size_t size = fd_count * sizeof *fds;
    Rights rights = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){text, strlen(text)},
                             .msg_iovlen = 1,
                             .msg_control = rights.bytes,
                             .msg_controllen = CMSG_SPACE(size)};
    struct cmsghdr *header = (struct cmsghdr *)rights.bytes;
    *header = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), fds, size);
    return sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* Takes `json`. */
static bool send_packet(Channel *channel, json_t *json, const int *fds, size_t fd_count,
                        GError **error)
{
    g_autofree char *text = json_format(json);
    json_decref(json);
    if (!text || strlen(text) > CHANNEL_MAX_PACKET_SIZE)
        return fail(error, ERROR_TOO_LARGE, "the message does not fit in a packet");
    Deadline deadline = deadline_in(SEND_TIMEOUT);
    while (try_send(channel->fd, text, fds, fd_count) < 0)
        if (errno != EAGAIN || deadline_wait_fd(deadline, channel->fd, POLLOUT) <= 0)
            return fail(error, ERROR_UNAVAILABLE, "cannot send: %s", g_strerror(errno));
    return true;
}

static bool receive_packet(Channel *channel, Packet *packet)
{
    deadline_wait_fd(DEADLINE_NEVER, channel->fd, POLLIN);
    ssize_t size = recv(channel->fd, NULL, 0, MSG_PEEK | MSG_TRUNC);
    if (size <= 0 || (size_t)size > channel->service.max_packet_size)
        return false;
    g_autofree char *text = g_malloc((size_t)size);
    Rights rights;
    struct msghdr message = {.msg_iov = &(struct iovec){text, (size_t)size},
                             .msg_iovlen = 1,
                             .msg_control = rights.bytes,
                             .msg_controllen = sizeof rights.bytes};
    if (recvmsg(channel->fd, &message, MSG_CMSG_CLOEXEC) != size)
        return false;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(packet->fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    packet->json = json_parse(text, (size_t)size, NULL);
    explicit_bzero(text, (size_t)size);
    return packet->json;
}

static void send_error(Channel *channel, const json_t *call, const GError *error)
{
    json_t *answer = json_pack("{s:I, s:o}", "id", (json_int_t)json_get_int(call, "id"), "error",
                               error_to_json(error));
    if (!send_packet(channel, answer, NULL, 0, NULL))
        channel_close(channel);
}

static json_t *dispatch(const ChannelMethod *methods, const char *name, ChannelCall *call,
                        GError **error)
{
    for (; methods && methods->name; methods++)
        if (g_str_equal(methods->name, name))
            return methods->handle(call, error);
    error_set(error, ERROR_INVALID, "unknown method `%.64s`", name);
    return NULL;
}

static void answer_call(Channel *channel, Packet *packet)
{
    ChannelCall call = {channel->service.context, json_object_get(packet->json, "params"),
                        .result_fd = -1};
    memcpy(call.fds, packet->fds, sizeof call.fds);
    g_autoptr(GError) error = NULL;
    json_t *result =
        dispatch(channel->service.methods, json_get_string(packet->json, "method"), &call, &error);
    memcpy(packet->fds, call.fds, sizeof call.fds);
    auto_fd int fd = call.result_fd;
    if (result)
        send_packet(channel,
                    json_pack("{s:I, s:o}", "id", (json_int_t)json_get_int(packet->json, "id"),
                              "result", result),
                    &fd, fd >= 0, &error);
    else if (!error)
        error_set(&error, ERROR_INTERNAL, "the result cannot be written as JSON");
    if (error)
        send_error(channel, packet->json, error);
}

static void job_free(Job *job)
{
    Channel *channel = job->channel;
    packet_clear(&job->packet);
    g_free(job);
    SCOPE_LOCK(&channel->lock);
    if (--channel->handler_count == 0 && channel->has_ended)
        g_cond_broadcast(&channel->has_room);
}

static void *run_job(void *data)
{
    Job *job = data;
    g_autoptr(Channel) channel = channel_ref(job->channel);
    answer_call(channel, &job->packet);
    job_free(job);
    return NULL;
}

static void start_job(Channel *channel, Packet *packet)
{
    Job *job = g_new(Job, 1);
    *job = (Job){channel, packet_steal(packet)};
    g_mutex_lock(&channel->lock);
    bool has_room = ++channel->handler_count <= MAX_HANDLERS;
    g_mutex_unlock(&channel->lock);
    g_autoptr(GError) error = NULL;
    if (has_room ? thread_start("call", run_job, job, &error)
                 : fail(&error, ERROR_UNAVAILABLE, "too many calls are in progress"))
        return;
    send_error(channel, job->packet.json, error);
    job_free(job);
}

static void deliver_answer(Channel *channel, Packet *packet)
{
    SCOPE_LOCK(&channel->lock);
    for (GList *link = channel->waiters.head; link; link = link->next) {
        Waiter *waiter = link->data;
        if (waiter->id == json_get_int(packet->json, "id") && !waiter->answer.json) {
            waiter->answer = packet_steal(packet);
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
        g_auto(Packet) packet = PACKET_INIT;
        if (!receive_packet(channel, &packet))
            break;
        if (json_get_string(packet.json, "method"))
            start_job(channel, &packet);
        else
            deliver_answer(channel, &packet);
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

static bool exchange(Channel *channel, const ChannelRequest *request, Waiter *waiter,
                     GError **error)
{
    GList link = {waiter};
    if (!enlist(channel, &link, request->deadline, error))
        return false;
    json_t *call = json_pack("{s:I, s:s, s:O*}", "id", (json_int_t)waiter->id, "method",
                             request->method, "params", request->params);
    bool is_well = send_packet(channel, call, request->fds, request->fd_count, error);
    SCOPE_LOCK(&channel->lock);
    while (is_well && !waiter->answer.json)
        is_well = wait_on(channel, &waiter->is_answered, request->deadline, error);
    g_queue_unlink(&channel->waiters, &link);
    g_cond_broadcast(&channel->has_room);
    return is_well;
}

json_t *channel_call(Channel *channel, const ChannelRequest *request, GError **error)
{
    Waiter waiter = {.answer = PACKET_INIT};
    g_cond_init(&waiter.is_answered);
    bool is_answered = exchange(channel, request, &waiter, error);
    g_cond_clear(&waiter.is_answered);
    g_auto(Packet) answer = waiter.answer;
    if (!is_answered) {
        error_prefix(error, "%s", request->method);
        return NULL;
    }
    json_t *result = json_object_get(answer.json, "result");
    if (!result)
        error_set_from_json(error, json_object_get(answer.json, "error"));
    else if (request->ret_fd)
        *request->ret_fd = g_steal_fd(&answer.fds[0]);
    return json_incref(result);
}
