#include "control/operation/preempt.h"

#include "base/thread.h"
#include "control/node/node.h"
#include "control/operation/operation.h"
#include "store/store.h"

/* Enough for an operation that is in good health to end by itself. */
#define GRACE SECONDS(10)
#define PERIOD SECONDS(1)
#define CALL_TIMEOUT SECONDS(2)

/* The worker's method that is due for this queue, or NULL. */
static const char *choose_method(const GPtrArray *pending)
{
    const Operation *first = pending->pdata[0];
    if (!first->started_at || clock_now() - first->started_at < GRACE)
        return NULL;
    const char *method = NULL;
    bool is_copied = false;
    for (guint i = 0; i < pending->len; i++) {
        Verb verb = ((const Operation *)pending->pdata[i])->verb;
        is_copied =
            is_copied || verb == VERB_CHECKPOINT || verb == VERB_FORK || verb == VERB_COMMIT;
        if (verb == VERB_DELETE && !is_copied)
            return WORKER_SANDBOX_END_VMM;
        if (verb == VERB_KILL)
            method = WORKER_SANDBOX_END_STUCK_VMM;
    }
    return method;
}

static void preempt(const char *sandbox_id)
{
    g_autoptr(GPtrArray) pending = operation_list_pending(sandbox_id, NULL);
    const char *method = pending && pending->len > 0 ? choose_method(pending) : NULL;
    g_autoptr(Sandbox) sandbox = method ? sandbox_load(sandbox_id, NULL) : NULL;
    if (!sandbox)
        return;
    auto_json json_t *params = sandbox_call_encode(&(SandboxCall){sandbox_id});
    RpcRequest request = {method, params, deadline_in(CALL_TIMEOUT)};
    json_decref(node_request(sandbox->node_id, &request, NULL));
}

/* A timer, since what it waits for is that nothing happens. */
static void *watch_forever(G_GNUC_UNUSED void *data)
{
    for (;; g_usleep(PERIOD)) {
        auto_json json_t *rows =
            store_rows(SQL("SELECT DISTINCT sandbox_id FROM operations"
                           " WHERE completed_at IS NULL AND verb IN ('delete', 'kill')"),
                       NULL);
        for (size_t i = 0; i < json_array_size(rows); i++)
            preempt(json_get_string(json_array_get(rows, i), "sandbox_id"));
    }
    return NULL;
}

bool preempt_start(GError **error)
{
    return thread_start("preempt", watch_forever, NULL, error);
}
