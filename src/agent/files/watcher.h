/* Changes in a directory, or in a whole tree, from inotify. */
#pragma once

#include "agent/files/request.h"

typedef struct {
    int id;
    char *path;
    bool is_top;     /* it was given to watcher_add */
    bool is_doubted; /* not seen since events were lost */
} Watched;

typedef struct Watcher Watcher;
struct Watcher {
    int fd; /* readable when watcher_read has work */
    bool is_recursive;
    void (*report)(Watcher *watcher, ChangeKind kind, const char *path);
    /* Optional: true for a directory that is not to be watched. */
    bool (*skips)(Watcher *watcher, const char *path);
    void *data;
    bool reports_owners; /* FILE_OWNERS */

    Watched *watched; /* by id; empty once all that was added has gone */
    size_t count;
    uint32_t draft_cookie;
    bool draft_is_new;
};

/* Fill in the members up to `reports_owners` first. Failures leave their cause in errno. */
bool watcher_open(Watcher *watcher);
/* EAGAIN if the kernel will watch no more directories. */
bool watcher_add(Watcher *watcher, const char *path);
/* Reports some of what has happened. False if there was nothing. Never blocks. */
bool watcher_read(Watcher *watcher);
void watcher_done(Watcher *watcher);

/* Replies with the errno of watcher_open or watcher_add. Returns false. */
bool watcher_fail(const FileRequest *request, const char *path);
