/* Loaded into QEMU, which opens a memory file for writing even to map it privately, and punches
 * holes in it before it drops the pages that the guest has freed. That file is shared with other
 * sandboxes and mounted read-only, so both would fail. Later versions can open it for reading, but
 * then drop no pages. The functions that this replaces only let QEMU get by with less; they
 * guard nothing. */
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WORKER_FD 3
#define DEVICE_FD 4
#define NEW_USERFAULTFD _IO(0xaa, 0)

static int memory_fd = -1;

/* See private_pages.h. The worker gives up a VMM that had the device and sends it nothing. */
__attribute__((constructor)) static void hand_over_userfaultfd(void)
{
    struct stat status;
    if (fstat(WORKER_FD, &status) < 0 || !S_ISSOCK(status.st_mode))
        return;
    int made = ioctl(DEVICE_FD, NEW_USERFAULTFD, O_CLOEXEC);
    close(DEVICE_FD);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof made)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(char[]){' '}, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    *CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(sizeof made), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &made, sizeof made);
    sendmsg(WORKER_FD, &message, MSG_NOSIGNAL);
    close(made);
    close(WORKER_FD);
}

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

/* Linux refuses a private mapping that is larger than the host's memory, as a ceiling can be.
 * QEMU's own option for this needs /proc. */
void *mmap64(void *address, size_t size, int rights, int flags, int fd, off64_t offset)
{
    flags |= fd >= 0 && fd == memory_fd ? MAP_NORESERVE : 0;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (void *)syscall(SYS_mmap, address, size, rights, flags, fd, offset);
}

int fallocate64(int fd, int mode, off64_t offset, off64_t length)
{
    return fd == memory_fd ? 0 : (int)syscall(SYS_fallocate, fd, mode, offset, length);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-*) */
