#include "cluster/link.h"

#include "base/cleanup.h"
#include "base/socket.h"
#include "base/thread.h"
#include "cluster/archive.h"
#include "cluster/heartbeat.h"
#include "cluster/peer.h"
#include "rpc/cluster_methods.h"
#include "rpc/rpc.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

#define DESCRIPTOR_TIMEOUT MINUTES(1)
#define IDLE_TIMEOUT HOURS(24 * 365)

static const LinkLaunch *link_launch;

/* The worker's side of a relay. Once a result brings a descriptor, that takes the place of the
 * worker's socket, so the api's connection leads to it from then on. Nothing is parsed. */
typedef struct {
    int fd;
    Stream *api;
    bool has_switched;
} Passage;

static ssize_t finish_step(ssize_t count, short events, short *ret_wait, GError **error)
{
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        *ret_wait = events;
    else if (count < 0)
        error_set(error, ERROR_CLOSED, "the connection broke");
    return count;
}

static ssize_t passage_read(void *layer, void *buffer, size_t size, short *ret_wait, GError **error)
{
    Passage *passage = layer;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){buffer, size},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = passage->has_switched ? 0 : CMSG_LEN(sizeof(int))};
    ssize_t count = recvmsg(passage->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = count > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (rights) {
        auto_fd int fd = -1;
        memcpy(&fd, CMSG_DATA(rights), sizeof fd);
        passage->has_switched = true;
        peer_allow_stalls(passage->api);
        if (dup3(fd, passage->fd, O_CLOEXEC) < 0)
            count = -1;
    }
    return finish_step(count, POLLIN, ret_wait, error);
}

/* A worker without a lease takes no orders. */
static ssize_t passage_write(void *layer, const void *data, size_t size, short *ret_wait,
                             GError **error)
{
    const Passage *passage = layer;
    errno = ECONNRESET;
    ssize_t count = passage->has_switched || heartbeat_has_lease()
                        ? send(passage->fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL)
                        : -1;
    return finish_step(count, POLLOUT, ret_wait, error);
}

static bool passage_has_pending(G_GNUC_UNUSED void *layer)
{
    return false;
}

static void passage_do_nothing(G_GNUC_UNUSED void *layer)
{
}

static void relay(Stream *api, const char *fingerprint)
{
    static const StreamLayer operations = {passage_read, passage_write, passage_has_pending,
                                           passage_do_nothing, passage_do_nothing};
    if (!heartbeat_knows_api(fingerprint))
        return;
    Passage passage = {socket_connect_unix(link_launch->worker_socket, NULL), api};
    if (passage.fd < 0)
        return;
    g_autoptr(Stream) worker = stream_new(passage.fd);
    stream_set_layer(worker, &operations, &passage);
    stream_relay(api, worker, IDLE_TIMEOUT, NULL);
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
    g_autoptr(Bucket) bucket = heartbeat_open_bucket(error);
    int64_t size =
        bucket ? archive_write(bucket, json_get_string(call->params, "archive_id"),
                               json_object_get(call->params, "parents"),
                               json_object_get(call->params, "files"), ask_for_file, call, error)
               : -1;
    return size < 0 ? NULL : json_pack("{s:I}", "stored_bytes", (json_int_t)size);
}

static json_t *unpack(RpcCall *call, GError **error)
{
    g_autoptr(Bucket) bucket = heartbeat_open_bucket(error);
    return bucket && archive_read(bucket, json_get_string(call->params, "archive_id"), ask_for_file,
                                  call, error)
               ? json_object()
               : NULL;
}

static void *serve_worker(G_GNUC_UNUSED void *data)
{
    static const RpcMethod methods[] = {{LINK_PACK, pack}, {LINK_UNPACK, unpack}, {0}};
    rpc_serve(link_launch->worker_listener, (const RpcMethod *const[]){methods, NULL}, NULL);
    return NULL;
}

bool link_run(const LinkLaunch *launch, GError **error)
{
    link_launch = launch;
    return heartbeat_prepare(launch, error) && peer_serve(launch->listener, relay, error) &&
           thread_start("archives", serve_worker, NULL, error) && heartbeat_run(error);
}
