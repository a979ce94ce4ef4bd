/* Carrying out one operation:
 *
 *   claim    a lazy commit
 *   perform  calls to the worker, outside any transaction; again if the RPC breaks
 *   record   one commit with the sandbox's new state and the operation's end
 *
 * After a crash it starts over, so performing must be safe to do twice. */
#pragma once

#include "control/operation/operation.h"

typedef struct {
    Operation *operation;
    Sandbox *sandbox; /* as it was at the claim; locked and fresh while recording */
    json_t *status;   /* the worker's last Status, if the state may have changed */
    json_t *result;   /* the kind may add and replace members */
    json_t *notes;    /* an object for `perform` to leave things in for `record` */
} Job;

typedef struct {
    bool (*perform)(Job *job, GError **error);
    /* Optional. Stores what follows from the outcome, besides the state that `status` gives. */
    bool (*record)(Job *job, bool has_succeeded, GError **error);
} JobKind;

extern const JobKind create_job, update_job, delete_job, transition_job, checkpoint_job,
    rollback_job, fork_job;

/* Calls a method that answers with a Status, and keeps that. Takes `params`, an object or NULL,
 * and adds sandbox_id. */
bool job_call(Job *job, const char *method, json_t *params, GError **error);

/* False only if the store failed, and the operation is still to be done. */
bool job_run(Operation *operation, GError **error);
