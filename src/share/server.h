/* The file server: serves one directory to one guest, in the protocol of wire/share.h.
 *
 * Every byte from the guest is hostile. These hold whatever it sends:
 *
 * - A path is resolved in one step beneath the root's descriptor, through no link and no "..".
 *   All else is done on the descriptor that this gives, or on one name in it.
 * - Only regular files and directories are ever opened, and no device is ever made.
 * - A read-only share refuses each request that would change something.
 * - What the guest makes the server keep is bounded by the limits in options.h. */
#pragma once

#include "base/stream.h"
#include "share/options.h"

/* Serves until the guest closes the connection, which is ERROR_CLOSED, or breaks the protocol. */
bool share_serve(Stream *guest, const ShareOptions *options, GError **error);
