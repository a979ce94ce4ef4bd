/* Loaded into QEMU, which opens a memory file for writing even to map it privately, and punches
 * holes in it before it drops the pages that the guest has freed. That file is shared with other
 * sandboxes and mounted read-only, so both would fail. Later versions can open it for reading, but
 * then drop no pages. This only lets QEMU get by with less; it guards nothing. */
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int memory_fd = -1;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-*) */
int __open64_2(const char *path, int flags);

int open64(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (strcmp(path, "/memory") != 0)
        return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
    memory_fd = (int)syscall(SYS_openat, AT_FDCWD, path, flags & ~O_ACCMODE, mode);
    return memory_fd;
}

/* What a fortified caller's open becomes. */
int __open64_2(const char *path, int flags)
{
    return open64(path, flags);
}

int fallocate64(int fd, int mode, off64_t offset, off64_t length)
{
    return fd == memory_fd ? 0 : (int)syscall(SYS_fallocate, fd, mode, offset, length);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-*) */
