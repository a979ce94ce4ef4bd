/* What the agent has in place of src/base. A function that can fail returns false, NULL or -1 and
 * leaves the cause in errno. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/types.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Closes *fd unless it is -1, and sets it to -1. Keeps errno. */
static inline void close_fd(int *fd)
{
    if (*fd < 0)
        return;
    int saved = errno;
    close(*fd);
    errno = saved;
    *fd = -1;
}

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void free_pointer(void *pointer)
{
    free(*(void **)pointer);
}

#define auto_fd __attribute__((cleanup(close_fd)))
#define auto_free __attribute__((cleanup(free_pointer)))

/* For `return fail_with(EINVAL)`. */
static inline bool fail_with(int error)
{
    errno = error;
    return false;
}

/* Both print "cannot <action>: <errno's text>" on the console. `die` then ends the VM. */
void report_failure(const char *action, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void die(const char *action, ...) __attribute__((format(printf, 1, 2)));
#define require(succeeded, ...) ((succeeded) ? (void)0 : die(__VA_ARGS__))

/* A file of at most 16 MiB, with a NUL after it. `path` is relative to `directory`. */
char *read_text(int directory, const char *path);
bool write_all(int fd, const void *data, size_t size);
/* Writes to a file of /proc or /sys. */
bool write_setting(int directory, const char *path, const char *value);
/* Makes the parents too, and what a dangling link points at. */
bool make_directories(const char *path, mode_t mode);
/* The number after `key` at the start of a line, as in /proc/meminfo; 0 if there is none. */
uint64_t find_counter(const char *text, const char *key);

int64_t monotonic_ms(void);
/* The time until that moment of monotonic_ms, as poll() wants it. */
int poll_timeout(int64_t deadline_ms);
int64_t realtime_microseconds(void);
