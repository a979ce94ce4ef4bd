/* Each command has a cgroup, /commands/<number>. It finds the whole tree for a kill, tells of kills
 * for memory, and shares the CPU fairly among the commands, and between them and the agent.
 *
 * Making one is slow, so one that its command left empty and untouched serves the next. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Cgroup Cgroup;

/* Ends the VM on failure. */
void cgroups_init(void);
/* To a share of the kernel's, so that a fork bomb leaves the agent the threads to end it. */
bool cgroups_limit_tasks(void);
/* True once no command has a process left; false if that takes longer. */
bool cgroups_await_empty(int timeout_ms);

Cgroup *cgroup_acquire(void);
int cgroup_fd(const Cgroup *cgroup);
uint64_t cgroup_number(const Cgroup *cgroup);
bool cgroup_had_oom_kill(const Cgroup *cgroup);
/* Returns true if it will serve again; else its number stays good for cgroup_kill. Some kernels
 * kill what is cloned into a cgroup that has had a kill, so such a one is not `reusable`. */
bool cgroup_release(Cgroup *cgroup, bool reusable);

/* Also true if the cgroup is gone. */
bool cgroup_kill(uint64_t number);
