/* A mount's connection to its server.
 *
 *   state       a request
 *   connected   is sent
 *   waiting     waits for the next connection, and is then sent, if need be a second time
 *   abandoned   fails with ENOTCONN, until a connection does come
 *
 * Requests gather in a batch, which goes out when one of them has to be waited for, or soon after
 * the first. The server works in order, so a reply vouches for all the requests before it.
 *
 * Whatever waits here also takes in notices. They free Names, but never a Node. */
#pragma once

#include "agent/mount/mount.h"

#include <errno.h>
#include <poll.h>

/* `fields` is good until the next use of the uplink. */
typedef struct {
    int error;
    bool is_repeat; /* it was sent before, and may have been carried out then */
    Frame fields;
} Reply;

/* Call it after reading a reply's fields: its error, or EIO if they were not all there. */
static inline int reply_outcome(const Reply *reply)
{
    return reply->error || !reply->fields.is_bad ? reply->error : EIO;
}

/* For a request that nobody waits for. `node` is NULL if it has been forgotten since, and `request`
 * is past its target. It must begin no request. */
typedef void (*ReplyHandler)(Mount *mount, Node *node, Frame *request, Reply *reply);

typedef struct {
    /* Sets up a new connection, with requests of its own, before any that waited for it. */
    void (*on_connect)(Mount *mount, bool is_first, bool is_clone);
    void (*on_notice)(Mount *mount, Node *directory, ShareChange change, const char *name);
    void (*on_abandon)(Mount *mount);
} UplinkEvents;

Uplink *uplink_new(const UplinkEvents *events);
void uplink_free(Uplink *uplink);

/* Begins a request about `node`, and returns the writer for the fields after its target.
 * `on_reply` may be NULL. */
FrameWriter *uplink_begin(Mount *mount, uint32_t type, const Node *node, ReplyHandler on_reply);
/* The same for whatever file is at the node's path. */
FrameWriter *uplink_begin_at_path(Mount *mount, uint32_t type, const Node *node,
                                  ReplyHandler on_reply);
/* Adds a ShareWriteMode and the data to a SHARE_WRITE. Large data is not copied, and then this
 * returns false: flush before it goes. */
bool uplink_put_data(Mount *mount, bool appends, const void *data, size_t size);
/* The last request must fail with EIO rather than be sent twice. */
void uplink_forbid_repeat(Mount *mount);

/* For on_connect, about the requests that have waited for it: whether one may have changed the
 * node already; and to make those that would change it fail with EIO. */
bool uplink_may_have_changed(const Mount *mount, const Node *node);
void uplink_cancel_changes(Mount *mount, const Node *node);

/* Sends the batch, waits for all its replies, and returns the last. */
Reply uplink_flush(Mount *mount);
/* True while a write need not be waited for. */
bool uplink_is_roomy(const Mount *mount);
bool uplink_is_connected(const Mount *mount);

/* For the mount's loop: what to wait for, and for how long at most (-1 for ever). */
struct pollfd uplink_poll_entry(const Mount *mount);
int uplink_timeout_ms(const Mount *mount);
/* After that wait. Takes notices, and sends a batch that is due. */
void uplink_step(Mount *mount, bool is_readable);
/* After the mailbox's doorbell: takes a new connection, if there is one. */
void uplink_check_mail(Mount *mount);
