#include "worker/jail/cgroup.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/tool.h"
#include "worker/state_dir.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#define ROOT "/sys/fs/cgroup"
#define CPU_PERIOD_US 100000
#define REMOVE_TIMEOUT SECONDS(60)

static bool is_v2(void)
{
    static gsize version;
    if (g_once_init_enter(&version))
        g_once_init_leave(&version, file_exists(ROOT "/cgroup.controllers") ? 2 : 1);
    return version == 2;
}

static const char *const v1_hierarchies[] = {"pids", "memory", "cpu", "cpuacct", NULL};

static const char *const *hierarchies(void)
{
    static const char *const v2[] = {"", NULL};
    return is_v2() ? v2 : v1_hierarchies;
}

static char *group_path(const char *controller, const char *name, const char *file)
{
    return path_join(ROOT, is_v2() ? "" : controller, "space", state_dir_instance(), name, file);
}

/* A file's name starts with that of its controller. */
static char *file_path(const char *name, const char *file)
{
    g_autofree char *controller = g_strndup(file, strcspn(file, "."));
    return group_path(controller, name, file);
}

static bool write_number(const char *name, const char *file, int64_t number, GError **error)
{
    g_autofree char *path = file_path(name, file);
    g_autofree char *text = g_strdup_printf("%" PRId64, number);
    return file_write(path, text, strlen(text), 0, error);
}

/* The number after `key` at the start of a line; "" is the file's first. */
static int64_t read_number(const char *name, const char *file, const char *key)
{
    g_autofree char *path = file_path(name, file);
    g_autofree char *text = file_read(path, 65536, NULL, NULL);
    g_auto(GStrv) lines = g_strsplit(text ? text : "", "\n", -1);
    for (char **line = lines; *line; line++)
        if (g_str_has_prefix(*line, key))
            return g_ascii_strtoll(*line + strlen(key), NULL, 10);
    return 0;
}

static bool enable_controllers(GError **error)
{
    static const char wanted[] = "+cpu +memory +pids";
    g_autofree char *instance = group_path("", "", NULL);
    for (const char *const *folder = ARGV(ROOT, ROOT "/space", instance); *folder; folder++) {
        g_autofree char *path = path_join(*folder, "cgroup.subtree_control");
        if (!file_write(path, wanted, strlen(wanted), 0, error))
            return fail_prefix(error, "the cpu, memory and pids controllers are needed");
    }
    return true;
}

const char *cgroups_missing_controller(void)
{
    static const char *const v2_controllers[] = {"pids", "memory", "cpu", NULL};
    g_autofree char *text = file_read(ROOT "/cgroup.controllers", 4096, NULL, NULL);
    g_auto(GStrv) offered = g_strsplit_set(text ? text : "", " \n", -1);
    for (const char *const *name = is_v2() ? v2_controllers : hierarchies(); *name; name++) {
        g_autofree char *members = path_join(ROOT, is_v2() ? "" : *name, "cgroup.procs");
        if (access(members, W_OK) < 0 ||
            (is_v2() && !g_strv_contains((const char *const *)offered, *name)))
            return *name;
    }
    return NULL;
}

bool cgroups_open(GError **error)
{
    const char *missing = cgroups_missing_controller();
    if (missing)
        return fail(error, ERROR_PRECONDITION,
                    "the `%s` cgroup controller is missing or read-only under " ROOT, missing);
    for (const char *const *hierarchy = hierarchies(); *hierarchy; hierarchy++) {
        g_autofree char *folder = group_path(*hierarchy, "", NULL);
        if (!directory_make(folder, 0755, error))
            return false;
    }
    return !is_v2() || enable_controllers(error);
}

/* The first hierarchy's group is made first and removed last. */
char *cgroups_folder(void)
{
    return group_path(hierarchies()[0], "", NULL);
}

char **cgroups_list(void)
{
    g_autofree char *folder = cgroups_folder();
    g_auto(GStrv) names = directory_list(folder);
    g_autoptr(GStrvBuilder) groups = g_strv_builder_new();
    for (char **name = names; *name; name++) {
        g_autofree char *path = path_join(folder, *name);
        if (g_file_test(path, G_FILE_TEST_IS_DIR))
            g_strv_builder_add(groups, *name);
    }
    return g_strv_builder_end(groups);
}

bool cgroups_remove_all(GError **error)
{
    g_auto(GStrv) names = cgroups_list();
    for (char **name = names; *name; name++)
        if (!cgroup_remove(*name, error))
            return false;
    return cgroup_remove("", error);
}

bool cgroup_make(const char *name, const CgroupLimits *limits, GError **error)
{
    for (const char *const *hierarchy = hierarchies(); *hierarchy; hierarchy++) {
        g_autofree char *folder = group_path(*hierarchy, name, NULL);
        /* cpu and cpuacct are often one hierarchy. */
        if (mkdir(folder, 0755) < 0 && errno != EEXIST)
            return fail_errno(error, "cannot make %s", folder);
    }
    return cgroup_set_memory(name, limits->memory, error) &&
           write_number(name, "pids.max", limits->tasks, error) &&
           cgroup_set_cpu(name, limits->cpu_percent, error);
}

bool cgroup_make_for(const char *name, pid_t pid, GError **error)
{
    g_autofree char *number = g_strdup_printf("%d", pid);
    for (const char *const *hierarchy = hierarchies(); *hierarchy; hierarchy++) {
        g_autofree char *folder = group_path(*hierarchy, name, NULL);
        g_autofree char *members = path_join(folder, "cgroup.procs");
        if (!directory_make(folder, 0755, error) ||
            !file_write(members, number, strlen(number), 0, error))
            return false;
    }
    return true;
}

bool cgroup_remove(const char *name, GError **error)
{
    Deadline deadline = deadline_in(REMOVE_TIMEOUT);
    for (size_t left = g_strv_length((char **)hierarchies()); left > 0;) {
        g_autofree char *folder = group_path(hierarchies()[left - 1], name, NULL);
        if (rmdir(folder) == 0 || errno == ENOENT) {
            left--;
            continue;
        }
        if (errno != EBUSY || deadline_poll_ms(deadline) == 0)
            return fail_errno(error, "cannot remove %s", folder);
        pid_t pid = 0;
        auto_fd int process = cgroup_open_process(name, &pid);
        if (process >= 0 && pidfd_send_signal(process, SIGKILL, NULL, 0) == 0)
            deadline_wait_fd(deadline, process, POLLIN);
        else
            g_usleep(MILLISECONDS(1)); /* a dying task, whose leaving cgroup v1 does not signal */
    }
    return true;
}

bool cgroup_set_memory(const char *name, int64_t size, GError **error)
{
    return write_number(name, is_v2() ? "memory.max" : "memory.limit_in_bytes", size, error);
}

bool cgroup_set_cpu(const char *name, int64_t cpu_percent, GError **error)
{
    return write_number(name, is_v2() ? "cpu.max" : "cpu.cfs_quota_us",
                        cpu_percent * CPU_PERIOD_US / 100, error);
}

bool cgroup_set_background(const char *name, bool is_background, GError **error)
{
    return write_number(name, "cpu.idle", is_background, error);
}

bool cgroup_open_entrance(const char *name, CgroupEntrance *entrance, GError **error)
{
    if (is_v2()) {
        g_autofree char *folder = group_path("", name, NULL);
        entrance->folder_fd = file_open(folder, O_RDONLY | O_DIRECTORY, 0, error);
        return entrance->folder_fd >= 0;
    }
    /* Moving a lone thread by `tasks` is spared the global lock that `cgroup.procs` takes. */
    for (size_t i = 0; v1_hierarchies[i]; i++) {
        g_autofree char *tasks = group_path(v1_hierarchies[i], name, "tasks");
        entrance->task_fds[i] = file_open(tasks, O_WRONLY, 0, error);
        if (entrance->task_fds[i] < 0)
            return false;
    }
    return true;
}

void cgroup_entrance_done(CgroupEntrance *entrance)
{
    fd_clear(&entrance->folder_fd);
    for (size_t i = 0; i < CGROUP_HIERARCHIES_MAX; i++)
        fd_clear(&entrance->task_fds[i]);
}

static bool leads_namespace(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status", pid);
    g_autofree char *status = file_read(path, 65536, NULL, NULL);
    return status &&
           g_regex_match_simple("^NSpid:\\t.+\\t1$", status, G_REGEX_MULTILINE | G_REGEX_RAW, 0);
}

/* The list has no order to rely on, and KVM puts a kernel thread of its own in it. */
static pid_t main_pid(const char *name)
{
    g_autofree char *path = group_path(hierarchies()[0], name, "cgroup.procs");
    g_autofree char *text = file_read(path, 65536, NULL, NULL);
    g_auto(GStrv) lines = g_strsplit(text ? text : "", "\n", -1);
    pid_t other = 0;
    for (char **line = lines; *line; line++) {
        pid_t pid = (pid_t)g_ascii_strtoll(*line, NULL, 10);
        if (pid > 0 && leads_namespace(pid))
            return pid;
        other = MAX(other, pid);
    }
    return other;
}

int cgroup_open_process(const char *name, pid_t *ret_pid)
{
    pid_t pid = main_pid(name);
    auto_fd int process = pid > 0 ? pidfd_open(pid, 0) : -1;
    /* The second look rules out a number that was reused in between. */
    if (process < 0 || main_pid(name) != pid)
        return -1;
    *ret_pid = pid;
    return g_steal_fd(&process);
}

json_t *cgroup_stats(const char *name)
{
    bool v2 = is_v2();
    return json_pack(
        "{s:o, s:I, s:I, s:I, s:I, s:I}", "cpu_max",
        json_sprintf("%" PRId64 " %d", read_number(name, v2 ? "cpu.max" : "cpu.cfs_quota_us", ""),
                     CPU_PERIOD_US),
        "memory_max", read_number(name, v2 ? "memory.max" : "memory.limit_in_bytes", ""),
        "memory_current", read_number(name, v2 ? "memory.current" : "memory.usage_in_bytes", ""),
        "pids_max", read_number(name, "pids.max", ""), "pids_current",
        read_number(name, "pids.current", ""), "cpu_usage_usec",
        v2 ? read_number(name, "cpu.stat", "usage_usec ")
           : read_number(name, "cpuacct.usage", "") / 1000);
}

int64_t cgroup_private_memory(const char *name)
{
    return read_number(name, "memory.stat", is_v2() ? "anon " : "total_rss ") +
           (is_v2() ? read_number(name, "memory.swap.current", "")
                    : read_number(name, "memory.stat", "total_swap "));
}
