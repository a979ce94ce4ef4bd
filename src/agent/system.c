#include "agent/system.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <termios.h>
#include <time.h>

#define TEXT_MAX ((size_t)16 << 20)

__attribute__((format(printf, 1, 0))) static void print_failure(const char *action,
                                                                va_list arguments)
{
    int error = errno;
    char text[512];
    vsnprintf(text, sizeof text, action, arguments);
    dprintf(STDERR_FILENO, "space-agent: cannot %s: %s\n", text, strerror(error));
}

void report_failure(const char *action, ...)
{
    va_list arguments;
    va_start(arguments, action);
    print_failure(action, arguments);
    va_end(arguments);
}

void die(const char *action, ...)
{
    va_list arguments;
    va_start(arguments, action);
    print_failure(action, arguments);
    va_end(arguments);
    tcdrain(STDERR_FILENO);
    reboot(RB_AUTOBOOT);
    _exit(EXIT_FAILURE);
}

static char *read_to_end(int fd)
{
    char *text = NULL;
    size_t size = 0;
    for (size_t capacity = 4096; capacity <= TEXT_MAX; capacity *= 2) {
        char *grown = realloc(text, capacity + 1);
        if (!grown)
            break;
        text = grown;
        ssize_t count = 1;
        while (size < capacity && (count = read(fd, text + size, capacity - size)) > 0)
            size += (size_t)count;
        if (count < 0)
            break;
        if (count == 0) {
            text[size] = '\0';
            return text;
        }
        errno = EFBIG;
    }
    free(text);
    return NULL;
}

char *read_text(int directory, const char *path)
{
    auto_fd int fd = openat(directory, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    return fd < 0 ? NULL : read_to_end(fd);
}

bool write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

bool write_setting(int directory, const char *path, const char *value)
{
    auto_fd int fd = openat(directory, path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write_all(fd, value, strlen(value));
}

/* NOLINTNEXTLINE(misc-no-recursion): the kernel's ELOOP and PATH_MAX bound it */
bool make_directories(const char *path, mode_t mode)
{
    struct stat status;
    if (stat(path, &status) == 0)
        return S_ISDIR(status.st_mode) || fail_with(ENOTDIR);
    if (errno != ENOENT)
        return false;

    auto_free char *copy = strdup(path);
    auto_free char *target = calloc(1, PATH_MAX);
    if (!copy || !target)
        return false;
    const char *parent = dirname(copy);
    if (readlink(path, target, PATH_MAX - 1) < 0)
        return make_directories(parent, 0755) && mkdir(path, mode) == 0;
    auto_free char *resolved = NULL;
    return asprintf(&resolved, "%s/%s", target[0] == '/' ? "" : parent, target) >= 0 &&
           make_directories(resolved, mode);
}

uint64_t find_counter(const char *text, const char *key)
{
    for (const char *at = text; at && (at = strstr(at, key)); at++)
        if (at == text || at[-1] == '\n')
            return strtoull(at + strlen(key), NULL, 10);
    return 0;
}

int64_t monotonic_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int poll_timeout(int64_t deadline_ms)
{
    int64_t left = deadline_ms - monotonic_ms();
    if (left <= 0)
        return 0;
    return left < INT32_MAX ? (int)left : INT32_MAX;
}

int64_t realtime_microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}
