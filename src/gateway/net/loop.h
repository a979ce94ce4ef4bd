/* The gateway's event loop. All of the gateway's state belongs to the loop's thread, so there are
 * no locks, and nothing on that thread may block.
 *
 * Work is done by tasks. A task runs when it is woken, does all that it can without waiting, and
 * returns. It may be woken for no reason, so each run looks at the state anew. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

struct event;

/* The outcome of a step that may have to wait. After PROGRESS_WAITING the caller's task will be
 * woken, and calls the step again with the same arguments. */
typedef enum {
    PROGRESS_FAILED,
    PROGRESS_WAITING,
    PROGRESS_DONE,
} Progress;

static inline Progress progress_of(bool succeeded)
{
    return succeeded ? PROGRESS_DONE : PROGRESS_FAILED;
}

/* Set the first two. It must not move once it has been woken. */
typedef struct {
    void (*run)(void *data);
    void *data;

    struct event *wakeup, *timer;
    Deadline timer_due; /* 0 while the timer is not set */
} Task;

/* It runs soon, once, however often it was woken. */
void task_wake(Task *task);
/* It runs at that time or earlier. A task that still waits then says so again. */
void task_wake_by(Task *task, Deadline deadline);
/* True once `deadline` has passed. Until then, as task_wake_by. */
bool task_is_past(Task *task, Deadline deadline);
/* May be called from its own run. */
void task_clear(Task *task);

/* Call this before the process is confined. */
bool loop_open(GError **error);
/* Wakes `task` whenever `fd` is readable, for as long as the process lives. */
void loop_watch(int fd, Task *task);
/* An event of libevent's on this loop. */
struct event *loop_new_event(int fd, short kinds, void (*on_event)(int, short, void *), void *data);
void loop_run(void);
/* For the threads of the RPC channel: runs `run` on the loop, and returns when it has. */
void loop_invoke(void (*run)(void *data), void *data);
