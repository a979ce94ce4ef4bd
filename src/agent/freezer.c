#include "agent/freezer.h"

#include "agent/system.h"

#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

/* Longer than the host waits for a handshake, so that a clone gets one or is ended. */
#define HOLD_SECONDS 120
#define CGROUPS_MAX 64

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static uint64_t release_count;
static atomic_int hold_count;

/* Returns the switch to thaw it with; -1 if it has no process, or its owner has frozen it. */
static int freeze(const char *cgroup)
{
    auto_fd int directory = open(cgroup, O_PATH | O_CLOEXEC);
    auto_free char *events = read_text(directory, "cgroup.events");
    if (!find_counter(events, "populated ") || find_counter(events, "frozen "))
        return -1;
    auto_fd int fd = openat(directory, "cgroup.freeze", O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write_all(fd, "1", 1) ? take_fd(&fd) : -1;
}

/* Not only the commands': a container runtime makes cgroups beside theirs. */
static size_t freeze_all(int ret_switches[CGROUPS_MAX])
{
    glob_t found;
    if (glob("/sys/fs/cgroup/*/", GLOB_ONLYDIR, NULL, &found) != 0)
        return 0;
    size_t count = 0;
    for (size_t i = 0; i < found.gl_pathc && count < CGROUPS_MAX; i++)
        count += (ret_switches[count] = freeze(found.gl_pathv[i])) >= 0;
    globfree(&found);
    return count;
}

/* A second at a time, since under some VMMs the clock leaps over a pause. */
static void await_release(uint64_t count_before)
{
    pthread_mutex_lock(&lock);
    for (int i = 0; i < HOLD_SECONDS && release_count == count_before; i++) {
        struct timespec limit;
        clock_gettime(CLOCK_MONOTONIC, &limit);
        limit.tv_sec++;
        pthread_cond_clockwait(&released, &lock, CLOCK_MONOTONIC, &limit);
    }
    pthread_mutex_unlock(&lock);
}

void freezer_hold(void (*when_frozen)(void *data), void *data)
{
    /* An earlier hold would else thaw what this one found frozen and left alone. */
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    freezer_release();
    pthread_mutex_lock(&turn);

    pthread_mutex_lock(&lock);
    uint64_t count_before = release_count;
    pthread_mutex_unlock(&lock);

    int switches[CGROUPS_MAX];
    size_t count = freeze_all(switches);
    hold_count++;
    when_frozen(data);
    if (count > 0)
        await_release(count_before);
    hold_count--;
    for (size_t i = 0; i < count; i++) {
        write_all(switches[i], "0", 1);
        close_fd(&switches[i]);
    }
    pthread_mutex_unlock(&turn);
}

void freezer_release(void)
{
    pthread_mutex_lock(&lock);
    release_count++;
    pthread_cond_broadcast(&released);
    pthread_mutex_unlock(&lock);
}

bool freezer_is_holding(void)
{
    return hold_count > 0;
}
