#include "worker/sandbox/progress.h"

#include "base/file.h"

#include <string.h>

#define STALL_TIME SECONDS(5)
#define PROC_FILE_MAX 4096

/* The text after `label` in a file of a process's or thread's folder in /proc; NULL if none. */
static char *read_after(const char *folder, const char *name, const char *label)
{
    g_autofree char *path = path_join(folder, name);
    g_autofree char *text = file_read(path, PROC_FILE_MAX, NULL, NULL);
    const char *found = text ? g_strrstr(text, label) : NULL;
    return found ? g_strdup(found + strlen(label)) : NULL;
}

static bool is_in_state(const char *folder, const char *states)
{
    g_autofree char *state = read_after(folder, "stat", ") ");
    return state && strchr(states, *state);
}

/* -1 if the kernel does not count them. */
static int64_t bytes_written(const char *folder)
{
    g_autofree char *count = read_after(folder, "io", "\nwrite_bytes: ");
    return count ? g_ascii_strtoll(count, NULL, 10) : -1;
}

static bool waits_for_disk(const char *process)
{
    g_autofree char *tasks = path_join(process, "task");
    g_auto(GStrv) ids = directory_list(tasks);
    for (char **id = ids; *id; id++) {
        g_autofree char *task = path_join(tasks, *id);
        if (is_in_state(task, "D"))
            return true;
    }
    return false;
}

bool progress_has_stalled(Progress *progress, pid_t thread, pid_t vmm)
{
    g_autofree char *ours = g_strdup_printf("/proc/self/task/%d", thread);
    g_autofree char *theirs = g_strdup_printf("/proc/%d", vmm);
    int64_t by_thread = bytes_written(ours);
    int64_t by_vmm = bytes_written(theirs);
    Deadline now = deadline_in(0);
    bool is_unknown = by_thread < 0 || by_vmm < 0 || now - progress->looked_at > STALL_TIME;
    if (is_unknown || by_thread + by_vmm != progress->written || is_in_state(ours, "RD") ||
        waits_for_disk(theirs))
        progress->stalled_at = now + STALL_TIME;
    progress->written = by_thread + by_vmm;
    progress->looked_at = now;
    return now >= progress->stalled_at;
}
