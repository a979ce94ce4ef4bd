#include "control/operation/preempt.h"

#include "base/thread.h"
#include "control/node/node.h"

/* Enough for an operation that is in good health to end as it would without the delete. */
#define GRACE SECONDS(10)
#define PERIOD SECONDS(1)

typedef struct {
    char *id, *sandbox_id;
} Deletion;

/* The operations that are before it in the queue; NULL if there are none, or it is not there. */
static GPtrArray *list_ahead(const char *id, const char *sandbox_id)
{
    GPtrArray *pending = operation_list_pending(sandbox_id, NULL);
    guint count = 0;
    for (guint i = 0; pending && i < pending->len; i++)
        if (g_str_equal(((const Operation *)pending->pdata[i])->id, id))
            count = i;
    if (count == 0)
        g_clear_pointer(&pending, g_ptr_array_unref);
    else
        g_ptr_array_set_size(pending, (int)count);
    return pending;
}

static bool may_end_vmm(const GPtrArray *ahead)
{
    for (guint i = 0; i < ahead->len; i++) {
        Verb verb = ((const Operation *)ahead->pdata[i])->verb;
        if (verb == VERB_CHECKPOINT || verb == VERB_FORK)
            return false;
    }
    const Operation *first = ahead->pdata[0];
    return first->started_at && clock_now() - first->started_at > GRACE;
}

/* False once the delete no longer waits. */
static bool look(const Deletion *deletion)
{
    g_autoptr(GPtrArray) ahead = list_ahead(deletion->id, deletion->sandbox_id);
    g_autoptr(Sandbox) sandbox =
        ahead && may_end_vmm(ahead) ? sandbox_load(deletion->sandbox_id, NULL) : NULL;
    if (sandbox)
        node_tell(sandbox->node_id, WORKER_SANDBOX_END_VMM, &(SandboxCall){sandbox->id}, NULL);
    return ahead != NULL;
}

static void deletion_free(Deletion *deletion)
{
    g_free(deletion->id);
    g_free(deletion->sandbox_id);
    g_free(deletion);
}

/* It rests first, since the caller's transaction is still open. */
static void *watch(void *deletion)
{
    do
        g_usleep(PERIOD);
    while (look(deletion));
    deletion_free(deletion);
    return NULL;
}

void preempt_watch(const Operation *deletion)
{
    g_autoptr(GPtrArray) ahead = list_ahead(deletion->id, deletion->sandbox_id);
    if (!ahead)
        return;
    Deletion *copy = g_new(Deletion, 1);
    *copy = (Deletion){g_strdup(deletion->id), g_strdup(deletion->sandbox_id)};
    if (!thread_start("preempt", watch, copy, NULL))
        deletion_free(copy);
}
