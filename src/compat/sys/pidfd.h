/* The C library has this header from 2.36. */
#pragma once

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline int pidfd_open(pid_t pid, unsigned flags)
{
    return (int)syscall(SYS_pidfd_open, pid, flags);
}

static inline int pidfd_send_signal(int pid_fd, int number, siginfo_t *details, unsigned flags)
{
    return (int)syscall(SYS_pidfd_send_signal, pid_fd, number, details, flags);
}
