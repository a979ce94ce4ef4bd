/* The file server: serves one directory to one guest, in the protocol of wire/share.h.
 *
 * Every byte from the guest is hostile. These hold whatever it sends:
 *
 * - A path is resolved in one step beneath the root's descriptor, through no link and no "..".
 *   All else is done on the descriptor that this gives, or on one name in it.
 * - Only regular files and directories are ever opened, and no device is ever made.
 * - A read-only share refuses each request that would change something.
 * - What the guest makes the server keep is bounded by the limits below. */
#pragma once

#include "base/stream.h"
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

/* Serves until the guest closes the connection, which is ERROR_CLOSED, or breaks the protocol. */
bool share_serve(Stream *guest, const ShareOptions *options, GError **error);
