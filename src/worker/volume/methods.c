#include "worker/volume/methods.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/thread.h"
#include "rpc/volume_call.h"
#include "share/ledger.h"
#include "worker/volume/server.h"

#include <poll.h>
#include <sys/socket.h>

#define START_TIMEOUT SECONDS(60)

static bool copy_from(const char *source_id, const OpenVolume *draft, GError **error)
{
    g_auto(OpenVolume) source = OPEN_VOLUME_INIT;
    /* A volume goes to the trash before its files do, and cp does not miss what it never saw. */
    return volume_open(source_id, NULL, false, &source, error) &&
           volume_copy(&source, draft, error) &&
           (volume_exists(source_id) ||
            fail(error, ERROR_CONFLICT, "the volume was removed while it was copied"));
}

static bool make(const VolumeCall *call, GError **error)
{
    g_auto(OpenVolume) draft = OPEN_VOLUME_INIT;
    return volume_draft(call->volume_id, call->size_mib, &draft, error) &&
           (!call->source_id || copy_from(call->source_id, &draft, error)) &&
           volume_publish(call->volume_id, error);
}

static json_t *handle_create(RpcCall *rpc, GError **error)
{
    VolumeCall call;
    return volume_call_decode(rpc->params, &call, error) &&
                   (volume_exists(call.volume_id) || make(&call, error))
               ? json_object()
               : NULL;
}

static json_t *handle_delete(RpcCall *rpc, GError **error)
{
    VolumeCall call;
    return volume_call_decode(rpc->params, &call, error) && volume_discard(call.volume_id, error)
               ? json_object()
               : NULL;
}

static json_t *handle_usage(RpcCall *rpc, GError **error)
{
    VolumeCall call;
    g_auto(OpenVolume) volume = OPEN_VOLUME_INIT;
    if (!volume_call_decode(rpc->params, &call, error) ||
        !volume_open(call.volume_id, NULL, true, &volume, error))
        return NULL;
    Ledger ledger = {volume.ledger_fd};
    return (errno = ledger_read(&ledger)) == 0 ||
                   fail_errno(error, "cannot read the volume's ledger")
               ? json_pack("{s:I}", "used_bytes", (json_int_t)ledger.counts.used)
               : NULL;
}

static void *free_when_ended(void *data)
{
    g_autoptr(Jail) jail = data;
    deadline_wait_fd(DEADLINE_NEVER, jail->pid_fd, POLLIN);
    return NULL;
}

static json_t *try_open(RpcCall *rpc, GError **error)
{
    VolumeCall call;
    int ends[2];
    if (!volume_call_decode(rpc->params, &call, error) ||
        (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0 &&
         !fail_errno(error, "socketpair")))
        return NULL;
    auto_fd int callers_end = ends[0];
    auto_fd int servers_end = ends[1];
    g_autofree char *name = id_new("share_");
    VolumeServerSpec spec = {name, call.volume_id, NULL, call.is_read_only, servers_end, -1};
    g_auto(NewVolumeServer) server = NEW_VOLUME_SERVER_INIT;
    Jail *jail = volume_server_start(&spec, &server, error)
                     ? volume_server_await(&server, deadline_in(START_TIMEOUT), error)
                     : NULL;
    if (!jail || !thread_start("share-watch", free_when_ended, jail, error)) {
        jail_free(jail);
        return NULL;
    }
    rpc->result_fd = g_steal_fd(&callers_end);
    return json_object();
}

static json_t *handle_open(RpcCall *rpc, GError **error)
{
    json_t *result = NULL;
    for (int tries = 1; !(result = try_open(rpc, error)) && volume_server_may_retry(tries, error);)
        tries++;
    return result;
}

const RpcMethod volume_methods[] = {
    {WORKER_VOLUME_CREATE, handle_create},
    {WORKER_VOLUME_DELETE, handle_delete},
    {WORKER_VOLUME_USAGE, handle_usage},
    {WORKER_VOLUME_OPEN, handle_open},
    {0},
};
