/* A sandbox's place in a cluster. It belongs to the worker that its row names, and any other copy
 * is stale. It changes workers only at rest, as a part of one of its own operations:
 *
 *   store   its present state is in the bucket (is_archived)
 *   assign  one commit names the new worker, raises the generation and sets arriving_from
 *   import  that worker fetches it, arriving_from is cleared, and the old copy is evicted
 *
 * A sandbox at rest may be *shelved*: assigned to the worker that it is on, and evicted there. Then
 * only the bucket has it, until its next operation imports it.
 *
 * One that was running when its worker was lost has failed. It goes on if the worker comes back,
 * unless a restore or a rollback has assigned it elsewhere by then. */
#pragma once

#include "control/operation/job.h"
#include "control/template/template.h"

/* The worker for a new sandbox, on one host too. */
char *moves_place(const Release *release, const SandboxSpec *spec, GError **error);

/* True if the job is to bring back a sandbox that has failed with its worker. */
bool moves_revives(const Job *job);
/* Performs a job in a cluster, with the moving and storing around it. */
bool moves_perform(Job *job, const JobKind *kind, GError **error);
/* Follows sandbox_settle in the job's last commit. */
bool moves_record(const Job *job, GError **error);

/* Whether a worker other than its own is ready, and of a kind, to take it. */
bool moves_has_place(const Sandbox *sandbox);
/* Queues the operations that take it off the node, unless it is busy. With nowhere to go it stays,
 * but is suspended if the node is leaving, since that may be for good. */
bool moves_enqueue(const char *sandbox_id, const char *node_id, bool is_leaving,
                   bool *ret_is_queued, GError **error);
/* For one that was suspended so: wakes it, if there is a worker for it by now. */
bool moves_enqueue_wake(const char *sandbox_id, GError **error);
/* Unless it is busy, or the bucket lacks its present state. */
bool moves_shelve(const char *sandbox_id, GError **error);
bool moves_enqueue_store(const char *sandbox_id, GError **error);

/* Has the node delete its copy, if that is older than the generation in the sandbox's row. */
void moves_evict(const Sandbox *sandbox, const char *node_id);
