#include "control/node/node.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/thread.h"
#include "cluster/peer.h"

#include <poll.h>
#include <string.h>

#define CALL_TIMEOUT MINUTES(15)
#define RECONNECT_PAUSE MILLISECONDS(50)
#define REMOTE_RECONNECT_PAUSE MILLISECONDS(500)
#define RELAY_IDLE_TIMEOUT HOURS(24 * 365)
#define KEPT_CONNECTIONS_MAX 8

/* Never freed. Its strings are interned. */
typedef struct {
    const char *id; /* on one host, NULL until it has been reached */
    NodeContact contact;
    Stream *watch; /* NULL while it cannot be reached */
    bool is_ready;
    bool was_tried;  /* the first attempt to watch it has failed, or has ended */
    bool has_thread; /* a remote one's ends while it is lost */
    GQueue connections;
    /* As it said when it was last reached: */
    Shape default_shape;
    int64_t protocol;
} Node;

static const char *local_socket;
static NodeWatcher node_watcher;
static GMutex lock;
static GCond changed;
static Node local;
static GTree *remotes; /* by id; NULL on one host */

bool nodes_are_remote(void)
{
    return remotes != NULL;
}

/* Call with the lock held. */
static Node *find(const char *node_id)
{
    if (remotes)
        return g_tree_lookup(remotes, node_id);
    return !local.id || g_str_equal(local.id, node_id) ? &local : NULL;
}

static void set_unreachable(GError **error)
{
    error_set(error, ERROR_UNAVAILABLE, "the worker cannot be reached");
    error_add_detail(error, "reason", "rpc_broken");
}

static Stream *dial(const NodeContact *contact, GError **error)
{
    if (!remotes) {
        int fd = socket_connect_unix(local_socket, error);
        return fd < 0 ? NULL : stream_new(fd);
    }
    char fingerprint[FINGERPRINT_SIZE];
    g_autoptr(Stream) connection = peer_connect(contact->address, fingerprint, error);
    if (!connection || g_str_equal(fingerprint, contact->fingerprint))
        return g_steal_pointer(&connection);
    error_set(error, ERROR_UNAVAILABLE, "another host answers at %s", contact->address);
    return NULL;
}

/* *ret_kept stays NULL if the caller must dial *ret_contact. */
static bool find_way(const char *node_id, Stream **ret_kept, NodeContact *ret_contact,
                     GError **error)
{
    SCOPE_LOCK(&lock);
    Node *node = find(node_id);
    if (node ? node->contact.is_lost : !remotes)
        return fail(error, ERROR_NOT_FOUND, "the node %s is gone", node_id);
    if (!node || (remotes && !node->watch)) {
        set_unreachable(error);
        return false;
    }
    *ret_contact = node->contact;
    while ((*ret_kept = g_queue_pop_head(&node->connections)) &&
           deadline_wait_fd(0, stream_fd(*ret_kept), POLLIN) != 0)
        stream_free(*ret_kept); /* its worker has gone */
    return true;
}

Stream *node_connect(const char *node_id, GError **error)
{
    Stream *connection = NULL;
    NodeContact contact;
    if (find_way(node_id, &connection, &contact, error) && !connection &&
        !(connection = dial(&contact, NULL)))
        set_unreachable(error);
    return connection;
}

static void keep_connection(const char *node_id, Stream *connection)
{
    SCOPE_LOCK(&lock);
    GQueue *kept = &(remotes ? find(node_id) : &local)->connections;
    g_queue_push_head(kept, connection);
    if (kept->length > KEPT_CONNECTIONS_MAX)
        stream_free(g_queue_pop_tail(kept));
}

static void *relay(void *data)
{
    g_autofree Stream **ends = data;
    stream_relay(ends[0], ends[1], RELAY_IDLE_TIMEOUT, NULL);
    stream_free(ends[0]);
    stream_free(ends[1]);
    return NULL;
}

/* The connection now leads to the result's descriptor, and callers want a plain one. */
static bool bridge(Stream **connection, int *ret_fd, GError **error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return fail_errno(error, "cannot make a socket");
    auto_fd int fd = pair[0];
    Stream **ends = g_memdup2((Stream *[]){*connection, stream_new(pair[1])}, 2 * sizeof(Stream *));
    peer_allow_stalls(*connection);
    if (!thread_start("relay", relay, ends, error)) {
        stream_free(ends[1]);
        g_free(ends);
        return false;
    }
    *connection = NULL;
    *ret_fd = g_steal_fd(&fd);
    return true;
}

json_t *node_request(const char *node_id, const RpcRequest *request, GError **error)
{
    g_autoptr(Stream) connection = node_connect(node_id, error);
    if (!connection)
        return NULL;
    RpcRequest own = *request;
    own.is_relayed = nodes_are_remote();
    GError *cause = NULL;
    auto_json json_t *result = rpc_call(connection, &own, &cause);
    if (result && own.is_relayed && own.ret_fd)
        return bridge(&connection, own.ret_fd, error) ? g_steal_pointer(&result) : NULL;
    if (!rpc_error_is_broken(cause))
        keep_connection(node_id, g_steal_pointer(&connection));
    if (cause)
        g_propagate_error(error, cause);
    return g_steal_pointer(&result);
}

json_t *node_call(const char *node_id, const char *method, json_t *params, GError **error)
{
    json_t *result =
        node_request(node_id, &(RpcRequest){method, params, deadline_in(CALL_TIMEOUT)}, error);
    json_decref(params);
    return result;
}

json_t *node_ask(const char *node_id, const char *method, const SandboxCall *call, GError **error)
{
    return node_call(node_id, method, sandbox_call_encode(call), error);
}

bool node_tell(const char *node_id, const char *method, const SandboxCall *call, GError **error)
{
    auto_json json_t *result = node_ask(node_id, method, call, error);
    return result != NULL;
}

json_t *node_ask_image(const char *node_id, const char *method, const ImageCall *call,
                       GError **error)
{
    return node_call(node_id, method, codec_encode(&image_call_codec, call), error);
}

char *node_local_id(GError **error)
{
    SCOPE_LOCK(&lock);
    if (!local.id)
        error_set(error, ERROR_UNAVAILABLE, "the worker is still starting");
    return g_strdup(local.id);
}

Shape node_default_shape(const char *node_id)
{
    SCOPE_LOCK(&lock);
    const Node *node = find(node_id);
    return node ? node->default_shape : (Shape){0};
}

int64_t node_protocol(const char *node_id)
{
    SCOPE_LOCK(&lock);
    const Node *node = find(node_id);
    return node ? node->protocol : PROTOCOL_0_1;
}

bool node_require_protocol(const char *node_id, int64_t protocol, const char *feature,
                           GError **error)
{
    if (node_protocol(node_id) >= protocol)
        return true;
    error_set(error, ERROR_PRECONDITION, "the worker %s is too old for %s; upgrade it, or drain it",
              node_id, feature);
    error_add_detail(error, "reason", "worker_too_old");
    return false;
}

bool node_is_lost(const char *node_id)
{
    SCOPE_LOCK(&lock);
    const Node *node = find(node_id);
    return node && node->contact.is_lost;
}

/* Call with the lock held. */
static const Node *find_awaited(const char *node_id)
{
    if (!remotes || node_id)
        return remotes ? find(node_id) : &local;
    for (GTreeNode *entry = g_tree_node_first(remotes); entry; entry = g_tree_node_next(entry))
        if (((Node *)g_tree_node_value(entry))->is_ready)
            return g_tree_node_value(entry);
    return NULL;
}

bool node_wait_ready(const char *node_id, Deadline deadline, GError **error)
{
    SCOPE_LOCK(&lock);
    for (const Node *node; !(node = find_awaited(node_id)) || !node->is_ready;) {
        if (node && node->contact.is_lost)
            return fail(error, ERROR_UNAVAILABLE, "the worker is lost");
        if (deadline == 0 || !g_cond_wait_until(&changed, &lock, deadline))
            return fail(error, ERROR_UNAVAILABLE, "the worker is not running");
    }
    return true;
}

void node_wait_first_contacts(Deadline deadline)
{
    SCOPE_LOCK(&lock);
    /* Nodes are never removed, so the entry outlives a wait. */
    for (GTreeNode *entry = g_tree_node_first(remotes); entry; entry = g_tree_node_next(entry)) {
        const Node *node = g_tree_node_value(entry);
        while (node->has_thread && !node->is_ready && !node->was_tried)
            if (!g_cond_wait_until(&changed, &lock, deadline))
                return;
    }
}

json_t *node_list_ready(void)
{
    SCOPE_LOCK(&lock);
    json_t *ids = local.is_ready ? json_pack("[s]", local.id) : json_array();
    for (GTreeNode *entry = remotes ? g_tree_node_first(remotes) : NULL; entry;
         entry = g_tree_node_next(entry))
        if (((Node *)g_tree_node_value(entry))->is_ready)
            json_array_append_new(ids, json_string(g_tree_node_key(entry)));
    return ids;
}

static bool contact_equal(const NodeContact *one, const NodeContact *other)
{
    return g_strcmp0(one->address, other->address) == 0 && one->generation == other->generation &&
           one->is_lost == other->is_lost;
}

/* Call with the lock held. */
static void end_watch(Node *node)
{
    if (node->watch)
        stream_abort(node->watch);
    node->watch = NULL;
    node->is_ready = false;
    g_queue_clear_full(&node->connections, (GDestroyNotify)stream_free);
    g_cond_broadcast(&changed);
}

static bool pass_on_event(json_t *event, void *data)
{
    Node *node = data;
    node_watcher.on_event(node->id, event);
    if (g_strcmp0(json_get_string(event, "type"), "sandboxes") != 0)
        return true;
    SCOPE_LOCK(&lock);
    node->is_ready = node->watch != NULL;
    g_cond_broadcast(&changed);
    return true;
}

/* False if it is lost, and then its thread must end. */
static bool get_contact(Node *node, NodeContact *ret)
{
    SCOPE_LOCK(&lock);
    *ret = node->contact;
    node->has_thread = !ret->is_lost;
    return node->has_thread;
}

static bool begin_watch(Node *node, const NodeContact *contact, const json_t *info,
                        Stream *connection)
{
    const char *id = json_get_string(info, "node_id");
    SCOPE_LOCK(&lock);
    if (!id || (remotes && !g_str_equal(id, node->id)) || !contact_equal(contact, &node->contact))
        return false;
    node->id = g_intern_string(id);
    node->watch = connection;
    node->default_shape = shape_from_json(json_object_get(info, "default_shape"));
    node->protocol = json_get_int(info, "protocol");
    return true;
}

/* Returns when the worker is out of reach: false if it never was in reach. */
static bool watch_once(Node *node, const NodeContact *contact, GError **error)
{
    g_autoptr(Stream) connection = dial(contact, error);
    RpcRequest ask = {WORKER_NODE_INFO, NULL, deadline_in(CALL_TIMEOUT)};
    auto_json json_t *info = connection ? rpc_call(connection, &ask, error) : NULL;
    if (!begin_watch(node, contact, info, connection))
        return false;
    if (node_watcher.on_connect(info, error)) {
        RpcRequest watch = {WORKER_NODE_WATCH, NULL, DEADLINE_NEVER, pass_on_event, node};
        json_decref(rpc_call(connection, &watch, error));
    } else {
        g_usleep(SECONDS(1));
    }
    SCOPE_LOCK(&lock);
    end_watch(node);
    return true;
}

static void *watch_until_lost(void *data)
{
    Node *node = data;
    NodeContact contact;
    for (bool has_complained = !remotes; get_contact(node, &contact);
         g_usleep(remotes ? REMOTE_RECONNECT_PAUSE : RECONNECT_PAUSE)) {
        g_autoptr(GError) error = NULL;
        if ((watch_once(node, &contact, &error) || !has_complained) && error) {
            log_warning("out of touch with the worker %s: %s", node->id, error->message);
            has_complained = true;
        }
        SCOPE_LOCK(&lock);
        node->was_tried = true;
        g_cond_broadcast(&changed);
    }
    return NULL;
}

void node_update(const char *node_id, const NodeContact *contact)
{
    SCOPE_LOCK(&lock);
    Node *node = find(node_id);
    bool has_changed = !node || !contact_equal(contact, &node->contact);
    if (!node) {
        node = g_memdup2(&(Node){g_intern_string(node_id)}, sizeof *node);
        g_tree_insert(remotes, (void *)node->id, node);
    }
    if (!node->has_thread && !contact->is_lost)
        node->has_thread = thread_start("node-watch", watch_until_lost, node, NULL);
    if (!has_changed)
        return;
    node->contact = *contact;
    node->contact.address = g_intern_string(contact->address);
    node->contact.fingerprint = g_intern_string(contact->fingerprint);
    end_watch(node);
}

bool node_start(const char *socket_path, const NodeWatcher *watcher, GError **error)
{
    node_watcher = *watcher;
    local_socket = g_intern_string(socket_path);
    return thread_start("node-watch", watch_until_lost, &local, error);
}

void node_expect_remote(const NodeWatcher *watcher)
{
    node_watcher = *watcher;
    remotes = g_tree_new((GCompareFunc)g_strcmp0);
}
