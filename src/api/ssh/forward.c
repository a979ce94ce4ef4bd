#include "api/ssh/forward.h"

#include "api/journal.h"
#include "api/ssh/channel.h"
#include "base/cleanup.h"
#include "base/id.h"
#include "control/guest/sockets.h"

#include <libssh/server.h>
#include <sys/eventfd.h>

#define HOST_BYTES_MAX 255
#define RECORDED_MAX 1024

typedef struct {
    Channel channel; /* unset while the guest connects */
    Peer *peer;
    Guest *guest;
    char *host; /* as the client has named it; NULL for its agent */
    uint16_t port;
    ssh_message request; /* until it is answered */
    Task task;
    bool is_open, has_sent_end;
} Forward;

typedef struct {
    Forwards *forwards;
    GuestListener *socket;
    char *host; /* as in a Forward */
    int stop;   /* an eventfd */
    Task task;
} Listener;

struct Forwards {
    Peer *peer;
    GPtrArray *connections, *listeners;
    GAsyncQueue *arrivals; /* of Forward, from the listeners' tasks */
    GTree *recorded;       /* destinations that the audit log has */
    char *agent_path;
};

static Forward *forward_new(Peer *peer, const char *host, uint16_t port)
{
    if (!peer_reserve(peer, NULL))
        return NULL;
    Forward *forward = g_new0(Forward, 1);
    forward->peer = peer;
    forward->host = g_strdup(host);
    forward->port = port;
    return forward;
}

static void forward_free(void *data)
{
    Forward *forward = data;
    task_done(&forward->task);
    ssh_message_free(forward->request);
    channel_done(&forward->channel);
    g_clear_pointer(&forward->guest, guest_close);
    peer_release(forward->peer);
    g_free(forward->host);
    g_free(forward);
}

static void listener_free(void *data)
{
    Listener *listener = data;
    eventfd_write(listener->stop, 1);
    task_done(&listener->task);
    guest_listener_free(listener->socket);
    fd_clear(&listener->stop);
    peer_release(listener->forwards->peer);
    g_free(listener->host);
    g_free(listener);
}

static int compare_texts(const void *left, const void *right, G_GNUC_UNUSED void *data)
{
    return strcmp(left, right);
}

Forwards *forwards_new(Peer *peer)
{
    Forwards *forwards = g_new(Forwards, 1);
    *forwards = (Forwards){peer, g_ptr_array_new_with_free_func(forward_free),
                           g_ptr_array_new_with_free_func(listener_free),
                           g_async_queue_new_full(forward_free),
                           g_tree_new_full(compare_texts, NULL, g_free, NULL)};
    return forwards;
}

void forwards_free(Forwards *forwards)
{
    g_ptr_array_unref(forwards->listeners);
    g_async_queue_unref(forwards->arrivals);
    g_ptr_array_unref(forwards->connections);
    g_tree_unref(forwards->recorded);
    g_free(forwards->agent_path);
    g_free(forwards);
}

static bool is_sound(const char *host, int port)
{
    return host && host[0] != '/' && strlen(host) <= HOST_BYTES_MAX && port >= 0 &&
           port <= UINT16_MAX;
}

/* Once for each destination, since a browser behind a dynamic forward makes thousands. */
static bool record_destination(Forwards *forwards, const char *host, int port)
{
    g_autofree char *event = g_strdup_printf("forward to %s:%d", host, port);
    if (g_tree_lookup(forwards->recorded, event))
        return true;
    if (!journal_save_event(forwards->peer->call, event, NULL))
        return false;
    if (g_tree_nnodes(forwards->recorded) == RECORDED_MAX)
        g_tree_remove_all(forwards->recorded);
    g_tree_insert(forwards->recorded, g_steal_pointer(&event), forwards);
    return true;
}

static bool connect_in_guest(void *data, GError **error)
{
    Forward *forward = data;
    forward->guest = guest_connect(forward->peer->sandbox_id, forward->host, forward->port, error);
    return forward->guest != NULL;
}

void forwards_connect(Forwards *forwards, ssh_message request)
{
    const char *host = ssh_message_channel_request_open_destination(request);
    int port = ssh_message_channel_request_open_destination_port(request);
    Forward *forward = is_sound(host, port) && record_destination(forwards, host, port)
                           ? forward_new(forwards->peer, host, (uint16_t)port)
                           : NULL;
    if (!forward) {
        ssh_message_reply_default(request);
        ssh_message_free(request);
        return;
    }
    forward->request = request;
    g_ptr_array_add(forwards->connections, forward);
    task_start(&forward->task, forwards->peer, connect_in_guest, forward);
}

static bool accept_visitors(void *data, GError **error)
{
    const Listener *listener = data;
    Peer *peer = listener->forwards->peer;
    AgentWait wait = {DEADLINE_NEVER, {{listener->stop, POLLIN}}};
    while (!*error && deadline_wait_fd(0, listener->stop, POLLIN) == 0) {
        g_autoptr(Guest) guest = guest_listener_accept(listener->socket, &wait, error);
        Forward *forward = guest ? forward_new(peer, listener->host, listener->socket->port) : NULL;
        if (!forward)
            continue;
        forward->guest = g_steal_pointer(&guest);
        g_async_queue_push(listener->forwards->arrivals, forward);
        peer_wake(peer);
    }
    return !*error;
}

/* The loop waits for the guest here, since answers to these requests must come in order. */
static const Listener *add_listener(Forwards *forwards, const char *host, const char *place,
                                    uint16_t port, GError **error)
{
    Peer *peer = forwards->peer;
    auto_fd int stop = eventfd(0, EFD_CLOEXEC);
    if (stop < 0) {
        error_set_errno(error, "cannot make a listener");
        return NULL;
    }
    g_autoptr(GuestListener) socket =
        guest_listener_open(peer->sandbox_id, place, port, peer->user, error);
    if (!socket)
        return NULL;
    g_autofree char *event =
        host ? g_strdup_printf("forward from %s:%u", place, socket->port) : g_strdup("agent");
    if (!journal_save_event(peer->call, event, error) || !peer_reserve(peer, error))
        return NULL;
    Listener *listener = g_new0(Listener, 1);
    listener->forwards = forwards;
    listener->socket = g_steal_pointer(&socket);
    listener->host = g_strdup(host);
    listener->stop = g_steal_fd(&stop);
    g_ptr_array_add(forwards->listeners, listener);
    task_start(&listener->task, peer, accept_visitors, listener);
    return listener;
}

bool forwards_listen(Forwards *forwards, ssh_message request)
{
    const char *host = ssh_message_global_request_address(request);
    int port = ssh_message_global_request_port(request);
    if (!is_sound(host, port))
        return false;
    const char *place = !*host || g_str_equal(host, "*") ? "0.0.0.0" : host;
    g_autoptr(GError) error = NULL;
    const Listener *listener = add_listener(forwards, host, place, (uint16_t)port, &error);
    if (listener)
        ssh_message_global_request_reply_success(request, listener->socket->port);
    /* A refusal cannot say why, and this cause has a remedy. */
    else if (g_strcmp0(error_detail(error, "errno"), "ENOSYS") == 0)
        peer_fail(forwards->peer, g_steal_pointer(&error));
    return listener != NULL;
}

bool forwards_cancel(Forwards *forwards, ssh_message request)
{
    const char *host = ssh_message_global_request_address(request);
    for (guint i = 0; host && i < forwards->listeners->len; i++) {
        const Listener *listener = forwards->listeners->pdata[i];
        if (g_strcmp0(listener->host, host) == 0 &&
            listener->socket->port == ssh_message_global_request_port(request)) {
            g_ptr_array_remove_index(forwards->listeners, i);
            ssh_message_global_request_reply_success(request, 0);
            return true;
        }
    }
    return false;
}

const char *forwards_agent_path(Forwards *forwards, GError **error)
{
    if (!forwards->agent_path) {
        g_autofree char *path = id_new("/run/space/ssh-agent-");
        if (add_listener(forwards, NULL, path, 0, error))
            forwards->agent_path = g_steal_pointer(&path);
    }
    return forwards->agent_path;
}

/* These two return false once the forward is over. */
static bool open_channel(Forward *forward)
{
    Channel *channel = &forward->channel;
    if (task_is_running(&forward->task))
        return true;
    if (!forward->guest) {
        ssh_message_reply_default(forward->request);
        return false;
    }
    if (!channel->ssh) {
        ssh_channel ssh = forward->request
                              ? ssh_message_channel_request_open_reply_accept(forward->request)
                              : ssh_channel_new(forward->peer->ssh);
        if (!ssh)
            return false;
        channel_init(channel, forward->peer, ssh);
        channel->ends[0].stream = guest_stream(forward->guest);
    }
    int result = SSH_OK;
    if (!forward->request && forward->host)
        result = ssh_channel_open_reverse_forward(channel->ssh, forward->host, forward->port,
                                                  "127.0.0.1", 0);
    else if (!forward->request)
        result = ssh_channel_open_auth_agent(channel->ssh);
    forward->is_open = result == SSH_OK;
    return result != SSH_ERROR;
}

static bool step(Forward *forward)
{
    Channel *channel = &forward->channel;
    if (!forward->is_open && !open_channel(forward))
        return false;
    if (!forward->is_open)
        return true;
    channel_pump(channel);
    if (!channel_has_output_ended(channel))
        return true;
    if (!forward->has_sent_end)
        ssh_channel_send_eof(channel->ssh);
    forward->has_sent_end = true;
    if (!channel->is_input_passed && !channel->is_input_refused)
        return true;
    /* Until the client has closed it too, libssh would keep a freed channel, and all that arrives
     * on it, outside every limit. */
    channel_send_close(channel);
    return !channel->is_closed_by_client;
}

void forwards_step(Forwards *forwards)
{
    for (Forward *arrived = NULL; (arrived = g_async_queue_try_pop(forwards->arrivals));)
        g_ptr_array_add(forwards->connections, arrived);
    for (guint i = forwards->connections->len; i-- > 0;)
        if (!step(forwards->connections->pdata[i]))
            g_ptr_array_remove_index(forwards->connections, i);
    /* The client has no other way to learn that a listener is gone. */
    for (guint i = 0; i < forwards->listeners->len; i++) {
        Task *task = &((Listener *)forwards->listeners->pdata[i])->task;
        if (task->has_ended && task->error)
            peer_fail(forwards->peer, g_steal_pointer(&task->error));
    }
}
