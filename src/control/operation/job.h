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
    Sandbox *sandbox;      /* as it was at the claim; locked and fresh while recording */
    SandboxStatus *status; /* the worker's last, if the state may have changed */
    json_t *result;        /* the kind may add and replace members */
    /* What `perform` leaves for `record`. */
    SnapshotStatus *snapshot;
    bool is_archived;
} Job;

typedef struct {
    bool (*perform)(Job *job, GError **error);
    /* Optional. Stores what follows from the outcome, besides the state that `status` gives. */
    bool (*record)(Job *job, bool has_succeeded, GError **error);
} JobKind;

extern const JobKind create_job, update_job, delete_job, transition_job, checkpoint_job,
    rollback_job, fork_job, commit_job;

/* Whether it brings a sandbox that is at rest to run. */
bool verb_is_waking(Verb verb);

/* Calls a method that answers with a SandboxStatus, and keeps that. Fills in the sandbox's id. */
bool job_call(Job *job, const char *method, SandboxCall call, GError **error);
/* Takes one that is encoded. */
void job_set_status(Job *job, json_t *status);
