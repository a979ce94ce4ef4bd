#include "control/node.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/thread.h"

#include <poll.h>

#define CALL_TIMEOUT MINUTES(15)
#define RECONNECT_PAUSE MILLISECONDS(50)
#define KEPT_CONNECTIONS_MAX 8

static struct {
    const char *socket_path;
    NodeWatcher watcher;
    GMutex lock;
    GCond became_ready;
    const char *id; /* interned; NULL until it has been reached */
    bool is_ready;
    GQueue connections;
} node;

static Stream *take_kept_connection(void)
{
    SCOPE_LOCK(&node.lock);
    for (Stream *connection; (connection = g_queue_pop_head(&node.connections));) {
        if (deadline_wait_fd(0, stream_fd(connection), POLLIN) == 0)
            return connection;
        stream_free(connection); /* its worker has gone */
    }
    return NULL;
}

static bool check_is_ours(const char *node_id, GError **error)
{
    SCOPE_LOCK(&node.lock);
    return !node.id || g_str_equal(node.id, node_id) ||
           fail(error, ERROR_NOT_FOUND, "the node %s is gone", node_id);
}

Stream *node_connect(const char *node_id, GError **error)
{
    if (!check_is_ours(node_id, error))
        return NULL;
    Stream *kept = take_kept_connection();
    if (kept)
        return kept;
    int fd = socket_connect_unix(node.socket_path, NULL);
    if (fd >= 0)
        return stream_new(fd);
    error_set(error, ERROR_UNAVAILABLE, "the worker cannot be reached");
    error_add_detail(error, "reason", "rpc_broken");
    return NULL;
}

static void keep_connection(Stream *connection)
{
    SCOPE_LOCK(&node.lock);
    g_queue_push_head(&node.connections, connection);
    if (node.connections.length > KEPT_CONNECTIONS_MAX)
        stream_free(g_queue_pop_tail(&node.connections));
}

json_t *node_request(const char *node_id, const RpcRequest *request, GError **error)
{
    g_autoptr(Stream) connection = node_connect(node_id, error);
    if (!connection)
        return NULL;
    GError *cause = NULL;
    json_t *result = rpc_call(connection, request, &cause);
    if (!rpc_error_is_broken(cause))
        keep_connection(g_steal_pointer(&connection));
    if (cause)
        g_propagate_error(error, cause);
    return result;
}

json_t *node_call(const char *node_id, const char *method, json_t *params, GError **error)
{
    json_t *result =
        node_request(node_id, &(RpcRequest){method, params, deadline_in(CALL_TIMEOUT)}, error);
    json_decref(params);
    return result;
}

bool node_wait_ready(G_GNUC_UNUSED const char *node_id, Deadline deadline, GError **error)
{
    SCOPE_LOCK(&node.lock);
    while (!node.is_ready)
        if (!g_cond_wait_until(&node.became_ready, &node.lock, deadline))
            return fail(error, ERROR_UNAVAILABLE, "the worker is not running");
    return true;
}

char *node_choose(GError **error)
{
    SCOPE_LOCK(&node.lock);
    if (!node.id)
        error_set(error, ERROR_UNAVAILABLE, "the worker is still starting");
    return g_strdup(node.id);
}

static void set_ready(const char *node_id, bool is_ready)
{
    SCOPE_LOCK(&node.lock);
    node.id = g_intern_string(node_id);
    node.is_ready = is_ready;
    g_cond_broadcast(&node.became_ready);
}

static bool pass_on_event(json_t *event, void *data)
{
    const char *node_id = data;
    node.watcher.on_event(node_id, event);
    if (g_strcmp0(json_get_string(event, "type"), "sandboxes") == 0)
        set_ready(node_id, true);
    return true;
}

/* Returns when the worker is lost. */
static void watch_once(void)
{
    auto_json json_t *info = rpc_call_unix(
        node.socket_path, &(RpcRequest){WORKER_NODE_INFO, NULL, deadline_in(CALL_TIMEOUT)}, NULL);
    const char *node_id = json_get_string(info, "node_id");
    if (!node_id)
        return;
    g_autoptr(GError) error = NULL;
    if (!node.watcher.on_connect(info, &error)) {
        log_error("cannot use the worker: %s", error->message);
        g_usleep(SECONDS(1));
        return;
    }
    set_ready(node_id, false);
    RpcRequest watch = {WORKER_NODE_WATCH, NULL, DEADLINE_NEVER, pass_on_event, (void *)node_id};
    json_decref(rpc_call_unix(node.socket_path, &watch, &error));
    set_ready(node_id, false);
    log_warning("lost the worker: %s", error ? error->message : "it ended the watch");
}

static void *watch_forever(G_GNUC_UNUSED void *data)
{
    for (;; g_usleep(RECONNECT_PAUSE))
        watch_once();
    return NULL;
}

bool node_start(const char *socket_path, const NodeWatcher *watcher, GError **error)
{
    node.socket_path = g_intern_string(socket_path);
    node.watcher = *watcher;
    return thread_start("node-watch", watch_forever, NULL, error);
}
