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

/* As a shell reports a program that it could not start. */
#define EXIT_CODE_CANNOT_RUN 127

void child_close(Child *child);

/* Tells the rest of the guest what a request says about the sandbox. It may block. */
void spawn_apply_context(const SpawnSpec *spec, const SpawnContext *context);
/* Whether the command has a PATH of its own, which is then exact. */
bool spawn_sets_path(const SpawnSpec *spec, const SpawnContext *context);

/* Returns once the program has replaced the child, which only this thread may then wait for. On
 * failure this has replied. `is_path_exact` is as environment_make takes it. */
bool launch(Connection *connection, const SpawnSpec *spec, bool is_path_exact, const Cgroup *cgroup,
            Child *ret);
