/* Open files. The server has one for each node that has a Handle here. */
#pragma once

#include "agent/mount/uplink.h"

static inline Handle *handle_of(uint64_t number)
{
    return (Handle *)(uintptr_t)number; /* NOLINT(performance-no-int-to-ptr) */
}

/* Begins a SHARE_OPEN that is good for all the node's handles. */
void handles_begin_open(Mount *mount, const Node *node, ReplyHandler on_reply);
/* Before reading, writing or locking. A file that a new connection did not find may be there now.
 */
int handles_ensure_open(Mount *mount, Node *node, const Handle *handle);
