/* One control group for each jailed process, at space/<instance>/<name> in cgroup v2, or in each
 * v1 hierarchy that we need. That is outside the service's own, so they outlive the daemon. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

#define CGROUP_HIERARCHIES_MAX 4

typedef struct {
    int64_t memory; /* bytes */
    int64_t tasks;
    int64_t cpu_percent; /* of one CPU */
} CgroupLimits;

/* A controller that we need and cannot use, or NULL. */
const char *cgroups_missing_controller(void);
/* Makes the instance's folders, and fails if a controller is missing. */
bool cgroups_open(GError **error);
/* A folder that has each of the instance's groups, and their names. */
char *cgroups_folder(void);
char **cgroups_list(void);
/* Ends every process of the instance, and removes its folders. */
bool cgroups_remove_all(GError **error);

bool cgroup_make(const char *name, const CgroupLimits *limits, GError **error);
/* Makes a group with no limits, and moves a process of our own there. */
bool cgroup_make_for(const char *name, pid_t pid, GError **error);
/* Kills what is in it. A missing group is fine. */
bool cgroup_remove(const char *name, GError **error);
bool cgroup_set_memory(const char *name, int64_t size, GError **error);
bool cgroup_set_cpu(const char *name, int64_t cpu_percent, GError **error);
/* A background group gets the CPU only when its siblings leave it. */
bool cgroup_set_background(const char *name, bool is_background, GError **error);

/* How a new process gets in: by clone3 with `folder_fd`, or by writing "0" to each `task_fds`.
 * Unused ones are -1. */
typedef struct {
    int folder_fd;
    int task_fds[CGROUP_HIERARCHIES_MAX];
} CgroupEntrance;
#define CGROUP_ENTRANCE_INIT {-1, {-1, -1, -1, -1}}
bool cgroup_open_entrance(const char *name, CgroupEntrance *entrance, GError **error);
void cgroup_entrance_done(CgroupEntrance *entrance);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CgroupEntrance, cgroup_entrance_done)

/* A pidfd of the process that leads a PID namespace, else of any in the group, or -1. */
int cgroup_open_process(const char *name, pid_t *ret_pid);
/* {cpu_max, memory_max, memory_current, pids_max, pids_current, cpu_usage_usec} */
json_t *cgroup_stats(const char *name);
/* The bytes that its processes hold in memory or swap, and that no file backs. */
int64_t cgroup_private_memory(const char *name);
