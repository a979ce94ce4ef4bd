/* Scope cleanup for what GLib's g_autoptr and g_autofree do not cover. */
#pragma once

#include <errno.h>
#include <glib.h>
#include <unistd.h>

/* Closes *fd unless it is -1, and sets it to -1. Keeps errno. */
static inline void fd_clear(int *fd)
{
    if (*fd < 0)
        return;
    int saved = errno;
    close(*fd);
    errno = saved;
    *fd = -1;
}

/* `auto_fd int fd = open(...)`; hand it on with g_steal_fd(&fd). */
#define auto_fd __attribute__((cleanup(fd_clear)))

/* Holds a GMutex until the end of the scope. */
#define SCOPE_LOCK(mutex)                                                                          \
    G_GNUC_UNUSED g_autoptr(GMutexLocker) G_PASTE(locker_, __LINE__) = g_mutex_locker_new(mutex)
