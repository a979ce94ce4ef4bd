/* The sandboxes that the api can name. */
#pragma once

#include "worker/sandbox/sandbox.h"

/* Waits for the sandbox's lock. ERROR_NOT_FOUND if there is none by then. */
HeldSandbox *registry_hold(const char *id, GError **error);
/* False if that id is taken. */
bool registry_add(HeldSandbox *sandbox);
/* Tells watchers its status, and forgets it once it is deleted. Ignores one that was never added.
 */
void registry_publish(HeldSandbox *sandbox);
/* Kills the VMM that it had when it was last published, without waiting for its lock. It takes
 * several calls to find that the holder of the lock is stuck. */
void registry_kill_vmm(const char *id, bool only_if_stuck);
/* The last published status of each, without waiting for any. */
json_t *registry_statuses(void);
/* The same, of SandboxStatus. */
GPtrArray *registry_list(void);

/* Calls `visit` with sandboxes' ids, each on a thread, so that one whose lock is held delays no
 * other. Keep it in static storage. */
typedef struct {
    void (*visit)(const char *id);
    bool only_running; /* as last published */
    /* The rest belongs to the registry. */
    GThreadPool *threads;
    GHashTable *visited;
} Visitor;
/* Starts a visit to each sandbox that has none under way. */
void registry_visit(Visitor *visitor);
size_t registry_visits_under_way(const Visitor *visitor);
