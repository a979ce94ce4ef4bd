#include "control/operation/reconcile.h"

#include "base/log.h"
#include "control/egress/network.h"
#include "control/guest/connection.h"
#include "control/node/node.h"
#include "control/operation/moves.h"
#include "control/operation/recovery.h"
#include "control/sandbox/placement.h"
#include "store/store.h"

static bool follow(const char *node_id, SandboxStatus status, bool is_known, GError **error)
{
    const char *id = status.sandbox_id;
    /* Its new row will say that it reaches nothing. */
    if (!is_known && !network_withdraw(node_id, id, error))
        return false;
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction || (!is_known && !recover_sandbox(node_id, &status, error)))
        return false;
    g_autoptr(Sandbox) sandbox = sandbox_lock(id, error);
    if (!sandbox || sandbox->settled == status.state)
        return sandbox != NULL;
    log_info("%s: is %s on its worker", id,
             status.state == STATE_FAILED ? "missing" : state_name(status.state));
    /* A worker suspends unasked, and gives no reason, only when its host shuts down. */
    if (sandbox->settled == STATE_RUNNING && status.state == STATE_SUSPENDED && !status.reason)
        status.reason = REASON_HOST_SHUTDOWN;
    return sandbox_settle(sandbox, &status, error) && store_commit(transaction, error);
}

/* In a cluster, what a worker lacks may still be in the bucket. */
static bool note_missing(const Sandbox *sandbox, const char *node_id, GError **error)
{
    bool is_lost = node_is_lost(node_id);
    if (sandbox->placement.is_archived)
        return is_lost || placement_assign(sandbox->id, NULL, sandbox->placement.archive_id, error);
    SandboxStatus status = {NULL, sandbox->id, STATE_FAILED, is_lost ? REASON_WORKER_LOST : NULL};
    connection_end_all(sandbox->id, STATE_FAILED, 0, status.reason);
    return follow(node_id, status, true, error);
}

bool reconcile_sandbox(const char *sandbox_id, const char *node_id, SandboxState reported,
                       GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(Sandbox) sandbox = sandbox_load(sandbox_id, &cause);
    if (!sandbox && !error_is(cause, ERROR_NOT_FOUND))
        return fail(error, error_code(cause), "%s", cause->message);
    SandboxState stored = sandbox ? sandbox->settled : STATE_NONE;
    if (sandbox && nodes_are_remote() && !g_str_equal(sandbox->node_id, node_id)) {
        moves_evict(sandbox, node_id);
        /* The runner keeps only the last report, and this one may have displaced the true one. */
        node_id = sandbox->node_id;
        reported = STATE_NONE;
    }
    /* It is not missed before it has arrived. */
    bool is_awaited = sandbox && sandbox->placement.arriving_from && stored > STATE_PAUSED &&
                      stored != STATE_DELETED;
    if (is_awaited && reported != STATE_NONE && reported != STATE_FAILED)
        moves_evict(sandbox, node_id); /* a crash may have cut its shelving short */
    if (stored == reported || is_awaited)
        return true;
    g_clear_error(&cause);
    const char *method = stored == STATE_DELETED ? WORKER_SANDBOX_DELETE : WORKER_SANDBOX_STATUS;
    g_autoptr(SandboxStatus) status = codec_new(
        &sandbox_status_codec, node_ask(node_id, method, &(SandboxCall){sandbox_id}, &cause));
    if (cause && !error_is(cause, ERROR_NOT_FOUND)) {
        /* A worker that comes back reports everything anew. */
        log_warning("%s: cannot reconcile: %s", sandbox_id, cause->message);
        return true;
    }
    if (stored == STATE_DELETED || (!sandbox && !status))
        return true;
    return status ? follow(node_id, *status, sandbox != NULL, error)
                  : note_missing(sandbox, node_id, error);
}
