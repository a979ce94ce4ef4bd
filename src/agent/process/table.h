/* The records of processes, running and ended. One lock guards the table and every record in it;
 * all else here needs it held. Nothing that can block is done under it.
 *
 * A record is `starting` until its program runs. From then on at most one thread, its supervisor,
 * reads its pipes and writes to its readers. It is dropped only when it has ended and has no
 * supervisor, so no other thread may keep a pointer to it past an unlock. */
#pragma once

#include "agent/process/launch.h"
#include "agent/process/output.h"

/* An attached connection. */
typedef struct {
    int fd;
    uint64_t offset;      /* of the first byte that is not in `frames` yet */
    uint64_t last_offset; /* where it ends, if the process has not by then; or UINT64_MAX */
    FrameWriter frames;
    size_t sent;       /* of `frames` */
    bool is_finishing; /* `frames` has its last */
} Reader;

typedef struct Process {
    TAILQ_ENTRY(Process) link;
    uint64_t number;
    FrameWriter spec; /* a frame that holds just the SPEC */
    const char *id;
    uint32_t flags;
    bool is_starting;
    int64_t started_at;
    int64_t deadline_ms; /* 0 for none */
    Child child;
    Cgroup *cgroup;         /* until its end */
    uint64_t cgroup_number; /* 0 once that cgroup serves another */
    bool was_killed, has_timed_out;
    bool is_kept;         /* a service: the end of a run is not the end of the record */
    ProcessExit run_exit; /* of its last run */
    ProcessExit exit;
    bool was_exit_read;
    Output output;

    int doorbell; /* an eventfd that wakes the supervisor; -1 while there is none */
    Reader *readers[PROCESS_READERS_MAX];
    size_t reader_count;
    int64_t hold_until_ms; /* no output is dropped before then; or 0 */
} Process;

void table_lock(void);
void table_unlock(void);
static inline void table_unlock_scope(const bool *unused)
{
    (void)unused;
    table_unlock();
}
#define SCOPE_TABLE_LOCK                                                                           \
    __attribute__((cleanup(table_unlock_scope))) const bool table_is_locked = (table_lock(), true)

/* Lets go of the lock until table_notify, or until `deadline_ms` unless that is 0. */
void table_wait(int64_t deadline_ms);
void table_notify(void);

/* A starting record. EAGAIN if too many processes run. */
Process *table_add(const SpawnSpec *spec);
void table_mark_started(Process *process);
void table_mark_ended(Process *process, ProcessExit exit);
/* For a service that had ended. */
void table_mark_revived(Process *process);
void table_remove(Process *process);
/* Drops old output and records until all fit in the limits. */
void table_trim(void);

/* Waits for one that is starting, and so may let go of the lock meanwhile. NULL if there is none.
 */
Process *table_find(ProcessSelector selector);
/* The first record that was added after the one numbered *position, which it advances. */
Process *table_next(uint64_t *position);
/* Of commands; services do not count. */
void table_activity(uint32_t *ret_running, int64_t *ret_last_end);

static inline bool process_has_ended(const Process *process)
{
    return process->exit.ending != ENDING_NONE;
}

/* A service between two runs neither runs nor has ended. */
static inline bool process_is_running(const Process *process)
{
    return process->child.pidfd >= 0;
}
