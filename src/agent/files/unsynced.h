/* Gets what a request has changed onto the disk before it is answered, with one flush: each costs
 * the host an fsync of the sandbox's disk. Failures leave their cause in errno.
 *
 * One change takes an fsync, which does not wait for what workloads have written. The journal is
 * in order, so that also covers the directories made on the way. More changes take a syncfs. */
#pragma once

#include "agent/files/request.h"

typedef struct {
    const FileRequest *request;
    int fd; /* on the filesystem in hand; -1 at first */
    dev_t device;
    size_t count;
} Unsynced;

/* Notes a change to `name` in `directory`. With "." it is one to the names in that directory. */
bool unsynced_add(Unsynced *unsynced, int directory, const char *name);
bool unsynced_flush(Unsynced *unsynced);
/* Both at once, for a name that has been made or removed. */
bool sync_name(const FileRequest *request, const char *path);
