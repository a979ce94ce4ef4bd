#include "worker/jail/output.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/thread.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#define READ_SIZE 65536
/* A rest after each read bounds what a flood costs. */
#define REST MILLISECONDS(20)

typedef struct {
    int pid_fd, output_fd, log_fd;
    void (*on_end)(void *);
    void *data;
} Watch;

int output_reopen(int fd, GError **error)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISFIFO(status.st_mode)) {
        error_set(error, ERROR_PROTOCOL, "the process has replaced its output");
        return -1;
    }
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    return file_open(path, O_RDONLY | O_NONBLOCK, 0, error);
}

static void keep_last_half(int log_fd)
{
    off_t size = lseek(log_fd, 0, SEEK_END);
    if (size <= (off_t)(OUTPUT_LOG_MAX - READ_SIZE))
        return;
    g_autofree char *tail = g_malloc(OUTPUT_LOG_MAX / 2);
    ssize_t count = pread(log_fd, tail, OUTPUT_LOG_MAX / 2, size - (off_t)OUTPUT_LOG_MAX / 2);
    if (count > 0 && ftruncate(log_fd, 0) == 0)
        file_write_all(log_fd, tail, (size_t)count, NULL);
}

bool output_drain(int output_fd, int log_fd)
{
    g_autofree char *buffer = g_malloc(READ_SIZE);
    ssize_t count = read(output_fd, buffer, READ_SIZE);
    if (count > 0) {
        keep_last_half(log_fd);
        file_write_all(log_fd, buffer, (size_t)count, NULL);
    }
    return count != 0;
}

static void watch_free(Watch *watch)
{
    fd_clear(&watch->pid_fd);
    fd_clear(&watch->output_fd);
    fd_clear(&watch->log_fd);
    g_free(watch);
}

static void *run_watch(void *data)
{
    Watch *watch = data;
    struct pollfd waits[] = {{watch->pid_fd, POLLIN}, {watch->output_fd, POLLIN}};
    while (!waits[0].revents) {
        if (poll(waits, 2, -1) <= 0 || !waits[1].revents)
            continue;
        if (!output_drain(watch->output_fd, watch->log_fd))
            waits[1].fd = -1;
        deadline_wait_fd(deadline_in(REST), watch->pid_fd, POLLIN);
    }
    Watch ended = *watch;
    watch_free(watch);
    if (ended.on_end)
        ended.on_end(ended.data);
    return NULL;
}

bool output_watch(int pid_fd, int output_fd, int log_fd, void (*on_end)(void *), void *data,
                  GError **error)
{
    Watch *watch = g_new(Watch, 1);
    *watch = (Watch){fcntl(pid_fd, F_DUPFD_CLOEXEC, 0), fcntl(output_fd, F_DUPFD_CLOEXEC, 0),
                     fcntl(log_fd, F_DUPFD_CLOEXEC, 0), on_end, data};
    if (watch->pid_fd < 0 || watch->output_fd < 0 || watch->log_fd < 0)
        error_set_errno(error, "cannot watch the process");
    else if (thread_start("jail-watch", run_watch, watch, error))
        return true;
    watch_free(watch);
    return false;
}
