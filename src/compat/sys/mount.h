/* The C library has the calls that mount by descriptor from 2.36. */
#pragma once

/* In this order, since the kernel's macros would rewrite the library's enums. */
#include_next <sys/mount.h>

#include <fcntl.h>
#include <linux/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline int open_tree(int folder_fd, const char *path, unsigned flags)
{
    return (int)syscall(SYS_open_tree, folder_fd, path, flags);
}

static inline int move_mount(int from_fd, const char *from, int to_fd, const char *to,
                             unsigned flags)
{
    return (int)syscall(SYS_move_mount, from_fd, from, to_fd, to, flags);
}

static inline int mount_setattr(int folder_fd, const char *path, unsigned flags,
                                struct mount_attr *rules, size_t size)
{
    return (int)syscall(SYS_mount_setattr, folder_fd, path, flags, rules, size);
}
