/* `space serve` itself only keeps its processes running. It has one thread, so it can fork. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

typedef struct {
    const char *name; /* NULL ends a list */
    /* Runs in a child, with SIGTERM and SIGPWR blocked, until it gets one of them. If it fails, the
     * daemon ends; if it crashes, it is started again. */
    bool (*run)(GError **error);
    bool hears_power_signal; /* else SIGPWR reaches it as SIGTERM */

    pid_t pid;
} DaemonRole;

/* Returns the daemon's exit status. Roles are stopped in the order given. */
int supervisor_run(DaemonRole *roles);
/* Runs the role in this process, and exits. For a child that has executed the program anew. */
_Noreturn void supervisor_play(const DaemonRole *role);
