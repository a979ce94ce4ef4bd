/* Notices of what others change, which let the guest cache names, attributes and contents. They
 * come from inotify, so they cover other sandboxes, the API and a folder's user alike. */
#pragma once

#include "share/session.h"

/* Never fails: without inotify, nothing is watched. */
Watches *watches_new(void);
void watches_free(Watches *watches);
/* Readable when there is something to collect; may be -1. */
int watches_fd(const Watches *watches);

/* Watches the target, a directory with a node. False if changes to it could go unnoticed. */
bool watches_add(Watches *watches, const Target *directory);
void watches_remove(Watches *watches, uint64_t node);

/* A change that the request in hand has just made, and that the guest needs no notice of. */
typedef struct {
    uint64_t directory; /* its node */
    const char *name;
    uint32_t events; /* inotify's */
} OwnChange;

/* Call it between a change and the look at its result that goes in the reply. */
void watches_skip(Watches *watches, const OwnChange *changes, size_t count);
/* Adds the notices of all that has happened by now. */
void watches_collect(Watches *watches, FrameWriter *output);
