#include "agent/mount/handles.h"

void handles_begin_open(Mount *mount, const Node *node, ReplyHandler on_reply)
{
    bool writes = false;
    const Handle *handle;
    LIST_FOREACH(handle, &node->handles, of_node)
    writes |= handle->writes;
    frame_put_u32(uplink_begin(mount, SHARE_OPEN, node, on_reply), writes);
}

int handles_ensure_open(Mount *mount, Node *node, const Handle *handle)
{
    /* The next connection may bring the news that a lock is lost. */
    if (!uplink_is_connected(mount))
        node->is_open_there = false;
    if (!node->is_open_there && node->local_fd < 0) {
        handles_begin_open(mount, node, NULL);
        int error = uplink_flush(mount).error;
        if (error)
            return error;
        node->is_open_there = true;
    }
    return handle->is_lost ? EIO : 0;
}
