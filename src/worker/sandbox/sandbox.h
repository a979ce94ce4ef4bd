/* A sandbox on this worker: the folder pool/sandboxes/<id>, and a VM while it runs.
 *
 *   state      VM    its disk is         `snapshot` is
 *   running    yes   <folder>/disk       what it was last restored from or saved to, if anything
 *   paused     yes   <folder>/disk       the same
 *   suspended  no    in `snapshot`       what it wakes from
 *   stopped    no    <folder>/disk       NULL
 *
 * record.json in the folder is the truth, and each change of state is one durable replacement of
 * it. Files are made before the record names them and removed after it ceases to, so a crash at
 * any point leaves at most orphans. A running record whose VM is gone means stopped.
 *
 * All fields are guarded by the sandbox's lock. */
#pragma once

#include "base/thread.h"
#include "rpc/sandbox_call.h"
#include "worker/runtime/vm.h"
#include "worker/snapshot/snapshot.h"

#define WARM_PREFIX "warm_" /* until it is claimed from a pool */

/* Of the snapshot that holds a sandbox at rest. Nothing restores it once that has run again. */
#define SLEEP_PREFIX "sleep_"

/* See trim.h. */
typedef struct {
    int64_t change_seen; /* the disk's modification time after the last trim */
    int64_t due_since;   /* 0 until the disk is seen to have changed again */
    bool has_failed;
} TrimState;

typedef struct {
    GMutex lock;
    _Atomic pid_t holder; /* the thread that has the lock, or 0; anyone may read it */
    char *id;
    char *folder;
    SandboxState state;
    const char *stop_reason;    /* interned; NULL unless it stopped unasked */
    const char *suspend_reason; /* static, and not recorded; NULL unless that was unasked */
    int64_t epoch;
    Machine machine;
    Shape shape;
    int64_t cpu_quota; /* in vCPUs */
    char image[72];
    Snapshot *snapshot;
    /* A save has failed in such a way that the VMM may have lost track of changes. */
    bool needs_all_pages;
    Vm *vm;
    Errand *greeting;       /* a claim's handshake, which the next holder of the lock waits for */
    PolicyRevision network; /* see egress/sandbox_network.h */
    bool is_warm;           /* it waits in a pool */
    int64_t trusting_epoch; /* as in SandboxStatus; not recorded */
    json_t *mounts;         /* of VolumeMount, or NULL; see volume/mounts.h */
    char *default_user;
    bool is_mending_mounts;
    bool is_fenced;       /* running, but held paused for want of a lease */
    int64_t admitted_mib; /* the memory that is counted for it */
    TrimState trim;
    json_t *phases;
    int64_t phase_start;
} LocalSandbox;

/* A reference that also holds the lock. */
typedef LocalSandbox HeldSandbox;

/* Stopped, with no folder yet, and known to nobody else. */
HeldSandbox *sandbox_new(const char *id);
LocalSandbox *sandbox_ref(LocalSandbox *sandbox);
void sandbox_unref(LocalSandbox *sandbox);
/* Turns a reference into a held one. */
HeldSandbox *sandbox_hold(LocalSandbox *sandbox);
/* Ends a guest whose greeting has failed or could not be begun. */
void sandbox_await_greeting(HeldSandbox *sandbox);
void sandbox_release(HeldSandbox *sandbox);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HeldSandbox, sandbox_release)
/* Changes the id and the folder's path; the caller moves the folder. */
void sandbox_set_id(HeldSandbox *sandbox, const char *id);

/* Borrows from the sandbox. */
SandboxStatus sandbox_describe(const LocalSandbox *sandbox);
/* The same, encoded. */
json_t *sandbox_status(const LocalSandbox *sandbox);
/* Notes how long it has been since the last phase ended, or since the lock was taken. */
void sandbox_end_phase(HeldSandbox *sandbox, const char *name);
void sandbox_set_snapshot(HeldSandbox *sandbox, Snapshot *snapshot);
/* Ends its VM, if it has one, and gives back its memory. */
void sandbox_drop_vm(HeldSandbox *sandbox);
