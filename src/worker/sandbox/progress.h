/* Telling a slow save from one that waits for a silent VMM or guest. A save makes progress while
 * the worker's thread runs, or while that thread or the VMM writes to the disk or waits for it. */
#pragma once

#include "base/clock.h"

#include <stdbool.h>
#include <sys/types.h>

/* Starts as zeros. */
typedef struct {
    int64_t written;
    Deadline looked_at, stalled_at;
} Progress;

/* Call it about once a second. True once it has seen no progress for several. `thread` is 0 if no
 * thread is at work on the sandbox. */
bool progress_has_stalled(Progress *progress, pid_t thread, pid_t vmm);
