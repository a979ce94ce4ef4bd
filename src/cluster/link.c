#include "cluster/link.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/socket.h"
#include "cluster/archive.h"
#include "cluster/bucket.h"
#include "cluster/peer.h"
#include "cluster/settings.h"
#include "rpc/cluster_methods.h"
#include "rpc/rpc.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>

#define DESCRIPTOR_TIMEOUT MINUTES(1)
#define IDLE_TIMEOUT HOURS(24 * 365)
#define BEATS_PER_LEASE 6
#define CALL_TIMEOUT SECONDS(5)
#define WORKER_TIMEOUT MINUTES(1)
#define RETRY_PAUSE MILLISECONDS(500)
#define FILE_MAX 4096

/* ---- Joining the cluster, and keeping the worker's lease. */

static const LinkLaunch *link_launch;
static _Atomic Deadline lease_end;
static GMutex lock;
static char *api_fingerprint; /* NULL until it has joined */
static char *ready_path;      /* a file from its first lease on, for a probe */

typedef struct {
    Stream *api;
    size_t turn; /* among --join */
    int64_t period;
    Deadline leaves_at; /* DEADLINE_NEVER until it is told to stop */
} Heart;

static bool has_lease(void)
{
    return g_get_monotonic_time() < lease_end;
}

static bool knows_api(const char *fingerprint)
{
    SCOPE_LOCK(&lock);
    return g_strcmp0(api_fingerprint, fingerprint) == 0;
}

/* Loads this worker's key, or makes it. */
static bool load_identity(const LinkLaunch *launch, GError **error)
{
    ready_path = path_join(launch->data_dir, "ready");
    unlink(ready_path);
    g_autofree char *pin_path = path_join(launch->data_dir, "cluster.pin");
    if (file_exists(pin_path) && !(api_fingerprint = file_read(pin_path, FILE_MAX, NULL, error)))
        return false;
    g_autofree char *path = path_join(launch->data_dir, "worker.pem");
    bool is_new = !file_exists(path);
    g_autofree char *pem =
        is_new ? peer_make_identity(error) : file_read(path, FILE_MAX, NULL, error);
    return pem && (!is_new || file_replace(path, pem, strlen(pem), 0600, error)) &&
           peer_use_identity(pem, error);
}

/* Both take `params`. */
static json_t *call_api(Stream *api, const char *method, json_t *params, GError **error)
{
    auto_json json_t *taken = params;
    return rpc_call(api, &(RpcRequest){method, taken, deadline_in(CALL_TIMEOUT)}, error);
}

static json_t *call_worker(const char *method, json_t *params, GError **error)
{
    auto_json json_t *taken = params;
    return rpc_call_unix(link_launch->worker_socket,
                         &(RpcRequest){method, taken, deadline_in(WORKER_TIMEOUT)}, error);
}

static bool pin(const char *fingerprint, const char *node_id, GError **error)
{
    g_autofree char *path = path_join(link_launch->data_dir, "cluster.pin");
    if (!file_replace(path, fingerprint, strlen(fingerprint), 0600, error))
        return false;
    log_info("joined the cluster as %s", node_id);
    SCOPE_LOCK(&lock);
    api_fingerprint = g_strdup(fingerprint);
    return true;
}

/* Each connection begins with it, since a database that was restored may have forgotten us. */
static bool join(Stream *api, const char *fingerprint, const char *node_id, GError **error)
{
    g_autofree char *proof = peer_proof("worker", fingerprint);
    g_autoptr(GError) cause = NULL;
    auto_json json_t *reply = call_api(
        api, API_NODE_JOIN, json_pack("{s:s, s:s}", "node_id", node_id, "proof", proof), &cause);
    /* One that has joined does not need the token, which may have been changed since. */
    if (api_fingerprint && (reply || error_is(cause, ERROR_UNAUTHORIZED)))
        return true;
    if (!reply)
        return fail(error, error_code(cause), "%s", cause->message);
    return peer_check_proof(json_get_string(reply, "proof"), "api", fingerprint, error) &&
           pin(fingerprint, node_id, error);
}

static bool connect_api(Heart *heart, const char *node_id, GError **error)
{
    const char *address =
        cluster_settings.join[heart->turn++ % g_strv_length(cluster_settings.join)];
    char fingerprint[FINGERPRINT_SIZE];
    heart->api = peer_connect(address, fingerprint, error);
    if (!heart->api)
        return false;
    if (api_fingerprint && !knows_api(fingerprint))
        return fail(error, ERROR_UNAVAILABLE,
                    "%s is not of the cluster that this worker joined; `space reset` lets it join "
                    "another",
                    address);
    return join(heart->api, fingerprint, node_id, error);
}

/* Copies that are no longer this worker's go before any guest may run again. */
static bool take_lease(const json_t *grant, Deadline until, GError **error)
{
    const json_t *stale = json_object_get(grant, "stale");
    for (size_t i = 0; i < json_array_size(stale); i++) {
        auto_json json_t *evicted =
            call_worker(WORKER_SANDBOX_EVICT, json_incref(json_array_get(stale, i)), error);
        if (!evicted)
            return false;
    }
    auto_json json_t *renewed =
        call_worker(WORKER_NODE_RENEW, json_pack("{s:I}", "until", (json_int_t)until), error);
    if (!renewed)
        return false;
    if (!has_lease())
        file_write(ready_path, "", 0, 0600, NULL);
    /* A replica that has no keys yet must not take away those from another. */
    const json_t *bucket = json_object_get(grant, "bucket");
    if (json_object_get(bucket, "access_key"))
        bucket_configure(bucket);
    lease_end = until;
    return true;
}

static bool beat(Heart *heart, json_t *report, GError **error)
{
    if (!heart->api &&
        !connect_api(heart, json_get_string(json_object_get(report, "info"), "node_id"), error))
        return false;
    g_autofree char *own_address = socket_local_address(link_launch->listener);
    json_object_set_new(report, "port", json_string(strrchr(own_address, ':') + 1));
    json_object_set_new(report, "address", json_text(cluster_settings.advertise));
    json_object_set_new(report, "is_leaving", json_boolean(heart->leaves_at != DEADLINE_NEVER));
    if (has_lease())
        json_object_del(report, "sandboxes");
    /* The lease counts from before the api hears of it, so it ends here first. */
    Deadline sent_at = deadline_in(0);
    auto_json json_t *grant = call_api(heart->api, API_NODE_HEARTBEAT, json_incref(report), error);
    if (!grant)
        return false;
    int64_t lease = MILLISECONDS(json_get_int(grant, "lease_ms"));
    heart->period = heart->leaves_at == DEADLINE_NEVER ? lease / BEATS_PER_LEASE : RETRY_PAUSE;
    if (json_get_bool(grant, "may_leave"))
        heart->leaves_at = 0;
    return take_lease(grant, sent_at + lease, error);
}

/* False once it is time to end. The worker is stopped after the link, so it can drain meanwhile. */
static bool rest(Heart *heart, int64_t time)
{
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    struct timespec timeout = {time / SECONDS(1), time % SECONDS(1) * 1000};
    if (sigtimedwait(&endings, NULL, &timeout) > 0)
        heart->leaves_at = deadline_in(SECONDS(cluster_settings.drain_seconds));
    return heart->leaves_at == DEADLINE_NEVER ||
           (deadline_poll_ms(heart->leaves_at) > 0 && has_lease());
}

/* Returns as link_run does. */
static bool keep_lease(GError **error)
{
    Heart heart = {.leaves_at = DEADLINE_NEVER};
    g_autofree char *last_complaint = NULL;
    for (int64_t pause = 0; rest(&heart, pause);) {
        g_autoptr(GError) cause = NULL;
        /* A first set-up keeps the worker busy for minutes. */
        auto_json json_t *report = call_worker(WORKER_NODE_REPORT, NULL, NULL);
        bool is_renewed = report && beat(&heart, report, &cause);
        pause = is_renewed ? heart.period : RETRY_PAUSE;
        if (error_is(cause, ERROR_CONFLICT))
            lease_end = 0;
        if (!is_renewed)
            g_clear_pointer(&heart.api, stream_free);
        if (error_is(cause, ERROR_FORBIDDEN) || error_is(cause, ERROR_UNAUTHORIZED))
            return fail(error, error_code(cause), "%s", cause->message);
        if (cause && g_strcmp0(last_complaint, cause->message) != 0)
            log_warning("cannot renew the lease: %s", cause->message);
        g_free(last_complaint);
        last_complaint = cause ? g_strdup(cause->message) : NULL;
    }
    stream_free(heart.api);
    unlink(ready_path);
    return true;
}

/* ---- Relaying calls, and moving files. */

/* The worker's side of a relay. Once a result brings a descriptor, that takes the place of the
 * worker's socket, so the api's connection leads to it from then on. Nothing is parsed. */
typedef struct {
    int fd;
    Stream *api;
    bool has_switched;
} WorkerEnd;

static ssize_t worker_read(void *layer, void *buffer, size_t size, short *ret_wait, GError **error)
{
    WorkerEnd *worker = layer;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){buffer, size},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = worker->has_switched ? 0 : CMSG_LEN(sizeof(int))};
    ssize_t count = recvmsg(worker->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = count > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (rights) {
        auto_fd int fd = -1;
        memcpy(&fd, CMSG_DATA(rights), sizeof fd);
        worker->has_switched = true;
        peer_allow_stalls(worker->api);
        if (dup3(fd, worker->fd, O_CLOEXEC) < 0)
            count = -1;
    }
    return stream_socket_result(count, POLLIN, ret_wait, error);
}

/* A worker without a lease takes no orders. */
static ssize_t worker_write(void *layer, const void *data, size_t size, short *ret_wait,
                            GError **error)
{
    const WorkerEnd *worker = layer;
    errno = ECONNRESET;
    ssize_t count = worker->has_switched || has_lease()
                        ? send(worker->fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL)
                        : -1;
    return stream_socket_result(count, POLLOUT, ret_wait, error);
}

static bool worker_has_pending(G_GNUC_UNUSED void *layer)
{
    return false;
}

static void worker_do_nothing(G_GNUC_UNUSED void *layer)
{
}

static void relay(Stream *api, const char *fingerprint)
{
    static const StreamLayer operations = {worker_read, worker_write, worker_has_pending,
                                           worker_do_nothing, worker_do_nothing};
    if (!knows_api(fingerprint))
        return;
    WorkerEnd worker = {socket_connect_unix(link_launch->worker_socket, NULL), api};
    if (worker.fd < 0)
        return;
    g_autoptr(Stream) stream = stream_new(worker.fd);
    stream_set_layer(stream, &operations, &worker);
    stream_relay(api, stream, IDLE_TIMEOUT, NULL);
}

static int ask_for_file(json_t *file, void *data, GError **error)
{
    RpcCall *call = data;
    json_t *event = json_pack("{s:s, s:I}", "file", json_get_string(file, "file"), "mode",
                              (json_int_t)json_get_int(file, "mode"));
    return rpc_emit(call, event, error) ? socket_receive_fd(stream_fd(call->connection),
                                                            deadline_in(DESCRIPTOR_TIMEOUT), error)
                                        : -1;
}

static json_t *pack(RpcCall *call, GError **error)
{
    g_autoptr(Bucket) bucket = bucket_open(error);
    int64_t size =
        bucket ? archive_write(bucket, json_get_string(call->params, "archive_id"),
                               json_object_get(call->params, "parents"),
                               json_object_get(call->params, "files"), ask_for_file, call, error)
               : -1;
    return size < 0 ? NULL : json_pack("{s:I}", "stored_bytes", (json_int_t)size);
}

static json_t *unpack(RpcCall *call, GError **error)
{
    g_autoptr(Bucket) bucket = bucket_open(error);
    return bucket && archive_read(bucket, json_get_string(call->params, "archive_id"), ask_for_file,
                                  call, error)
               ? json_object()
               : NULL;
}

bool link_run(const LinkLaunch *launch, GError **error)
{
    static const RpcMethod methods[] = {{LINK_PACK, pack}, {LINK_UNPACK, unpack}, {0}};
    static const RpcMethod *const tables[] = {methods, NULL};
    static const RpcServer server = {tables};
    link_launch = launch;
    return load_identity(launch, error) && peer_serve(launch->listener, relay, error) &&
           rpc_serve(launch->worker_listener, &server, error) && keep_lease(error);
}
