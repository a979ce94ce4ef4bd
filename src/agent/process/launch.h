/* Starting a program. */
#pragma once

#include "agent/connection.h"
#include "agent/process/cgroup.h"
#include "wire/process.h"

#include <sys/types.h>

/* Our side of a started process. Descriptors are non-blocking, and -1 if absent or closed. */
typedef struct {
    pid_t pid; /* it leads a session */
    int pidfd;
    int input;
    int outputs[2]; /* stdout, or the terminal; stderr */
} Child;

#define CHILD_NONE ((Child){.pidfd = -1, .input = -1, .outputs = {-1, -1}})

/* Returns once the program has replaced the child, which only this thread may then wait for. On
 * failure this has replied. `is_path_exact` is as environment_make takes it. */
bool launch(Connection *connection, const SpawnSpec *spec, bool is_path_exact, const Cgroup *cgroup,
            Child *ret);
