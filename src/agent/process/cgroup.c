#include "agent/process/cgroup.h"

#include "agent/system.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/stat.h>

#define ROOT "/sys/fs/cgroup"
#define CONTROLLERS "+cpu +memory"
#define SPARE_MAX 4
#define NAME_SIZE 48

struct Cgroup {
    STAILQ_ENTRY(Cgroup) link;
    uint64_t number;
    int directory, events, memory_events;
};

typedef STAILQ_HEAD(, Cgroup) CgroupQueue;

static int commands = -1;
static _Atomic uint64_t last_number;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CgroupQueue spare = STAILQ_HEAD_INITIALIZER(spare);
static CgroupQueue retired = STAILQ_HEAD_INITIALIZER(retired); /* to be removed once empty */
static atomic_int spare_count;

static void push(CgroupQueue *queue, Cgroup *cgroup)
{
    pthread_mutex_lock(&lock);
    STAILQ_INSERT_TAIL(queue, cgroup, link);
    pthread_mutex_unlock(&lock);
}

static Cgroup *pop(CgroupQueue *queue)
{
    pthread_mutex_lock(&lock);
    Cgroup *cgroup = STAILQ_FIRST(queue);
    if (cgroup)
        STAILQ_REMOVE_HEAD(queue, link);
    pthread_mutex_unlock(&lock);
    return cgroup;
}

static uint64_t read_counter(int fd, const char *key)
{
    char text[256] = "";
    return pread(fd, text, sizeof text - 1, 0) > 0 ? find_counter(text, key) : 0;
}

static void retire(Cgroup *cgroup)
{
    close_fd(&cgroup->directory);
    close_fd(&cgroup->events);
    close_fd(&cgroup->memory_events);
    push(&retired, cgroup);
}

/* Tries only one, so that many lasting daemons do not slow each command down. */
static void remove_one_retired(void)
{
    Cgroup *cgroup = pop(&retired);
    if (!cgroup)
        return;
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%" PRIu64, cgroup->number);
    if (unlinkat(commands, name, AT_REMOVEDIR) == 0 || errno == ENOENT)
        free(cgroup);
    else
        push(&retired, cgroup);
}

static Cgroup *make_cgroup(void)
{
    Cgroup *cgroup = malloc(sizeof *cgroup);
    if (!cgroup)
        return NULL;
    *cgroup = (Cgroup){.number = ++last_number, .directory = -1, .events = -1, .memory_events = -1};
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%" PRIu64, cgroup->number);
    if (mkdirat(commands, name, 0755) == 0)
        cgroup->directory = openat(commands, name, O_PATH | O_CLOEXEC);
    if (cgroup->directory >= 0)
        cgroup->events = openat(cgroup->directory, "cgroup.events", O_RDONLY | O_CLOEXEC);
    if (cgroup->events < 0) {
        retire(cgroup);
        return NULL;
    }
    cgroup->memory_events = openat(cgroup->directory, "memory.events", O_RDONLY | O_CLOEXEC);
    return cgroup;
}

bool cgroups_limit_tasks(void)
{
    auto_free char *threads = read_text(AT_FDCWD, "/proc/sys/kernel/threads-max");
    auto_free char *pids = read_text(AT_FDCWD, "/proc/sys/kernel/pid_max");
    if (!threads || !pids)
        return false;
    char limit[NAME_SIZE];
    snprintf(limit, sizeof limit, "%" PRIu64,
             MIN(find_counter(threads, ""), find_counter(pids, "")) / 4 * 3);
    return write_setting(commands, "pids.max", limit);
}

void cgroups_init(void)
{
    require(write_setting(AT_FDCWD, ROOT "/cgroup.subtree_control", CONTROLLERS " +pids") &&
                mkdir(ROOT "/commands", 0755) == 0 &&
                write_setting(AT_FDCWD, ROOT "/commands/cgroup.subtree_control", CONTROLLERS),
            "set up cgroups");
    commands = open(ROOT "/commands", O_PATH | O_CLOEXEC);
    require(cgroups_limit_tasks(), "limit the count of tasks");
    Cgroup *first = make_cgroup();
    require(first, "make a cgroup");
    cgroup_release(first, true);
}

bool cgroups_await_empty(int timeout_ms)
{
    auto_fd int events = openat(commands, "cgroup.events", O_RDONLY | O_CLOEXEC);
    int64_t deadline = monotonic_ms() + timeout_ms;
    while (read_counter(events, "populated ") != 0) {
        int64_t left = deadline - monotonic_ms();
        if (left <= 0 || poll(&(struct pollfd){events, POLLPRI}, 1, (int)left) < 0)
            return false;
    }
    return true;
}

Cgroup *cgroup_acquire(void)
{
    Cgroup *cgroup = pop(&spare);
    if (!cgroup)
        return make_cgroup();
    spare_count--;
    return cgroup;
}

int cgroup_fd(const Cgroup *cgroup)
{
    return cgroup->directory;
}

uint64_t cgroup_number(const Cgroup *cgroup)
{
    return cgroup->number;
}

bool cgroup_had_oom_kill(const Cgroup *cgroup)
{
    return read_counter(cgroup->memory_events, "oom_kill ") != 0;
}

bool cgroup_release(Cgroup *cgroup, bool reusable)
{
    reusable = reusable && spare_count < SPARE_MAX &&
               read_counter(cgroup->events, "populated ") == 0 && !cgroup_had_oom_kill(cgroup);
    if (reusable) {
        spare_count++;
        push(&spare, cgroup);
    } else {
        retire(cgroup);
        remove_one_retired();
    }
    remove_one_retired();
    return reusable;
}

bool cgroup_kill(uint64_t number)
{
    char path[NAME_SIZE];
    snprintf(path, sizeof path, "%" PRIu64 "/cgroup.kill", number);
    return write_setting(commands, path, "1") || errno == ENOENT || errno == ENODEV;
}
