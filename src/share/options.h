/* What a file server serves, and how much it keeps for its guest at most. */
#pragma once

#include "share/ledger.h"

/* Open files and lock owners together. The process needs a few descriptors more. */
#define SHARE_DESCRIPTORS_MAX 16384
#define SHARE_WATCHES_MAX 65536

typedef struct {
    int root_fd; /* borrowed */
    bool is_read_only;
    /* For a volume; borrowed. Its files keep the owners and modes that guests give them.
     *
     * NULL for a user's folder. There every file appears to be the guest's default user's, a change
     * of owner does nothing, and no file becomes set-user-ID or set-group-ID. */
    Ledger *ledger;
    int stop_fd; /* once it is readable, the server says farewell and returns true; or -1 */
} ShareOptions;
