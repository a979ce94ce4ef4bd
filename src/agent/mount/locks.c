#include "agent/mount/locks.h"

#include "agent/mount/cache.h"
#include "agent/mount/handles.h"
#include "agent/mount/kernel.h"
#include "agent/mount/nodes.h"
#include "agent/mount/notifier.h"
#include "agent/system.h"

#include <fcntl.h>
#include <string.h>

/* SQLite's WAL mode keeps its index in a shared mapping of the file with this suffix. */
#define WAL_INDEX_SUFFIX "-shm"

static bool is_wal_index(const Node *node)
{
    if (!LIST_EMPTY(&node->locks))
        return LIST_FIRST(&node->locks)->flags & SHARE_LOCK_SOLE;
    const Name *name = LIST_FIRST(&node->names);
    const char *dash = name ? strrchr(name->text, '-') : NULL;
    return dash && strcmp(dash, WAL_INDEX_SUFFIX) == 0;
}

static Lock lock_asked(const Node *node, const struct fuse_lk_in *request)
{
    bool is_flock = request->lk_flags & FUSE_LK_FLOCK;
    uint32_t flags = is_wal_index(node) ? SHARE_LOCK_SOLE : 0;
    /* A description's flock and its F_OFD_SETLK locks have one owner to the kernel. */
    return (Lock){is_flock ? ~request->owner : request->owner,
                  handle_of(request->fh),
                  is_flock ? flags | SHARE_LOCK_FLOCK : flags,
                  request->lk.type,
                  request->lk.start,
                  request->lk.end};
}

static void begin_lock(Mount *mount, const Node *node, const Lock *lock, ReplyHandler on_reply)
{
    FrameWriter *fields = uplink_begin(mount, SHARE_LOCK, node, on_reply);
    frame_put_u64(fields, lock->owner);
    frame_put_u32(fields, lock->flags);
    frame_put_u32(fields, lock->type);
    frame_put_u64(fields, lock->first);
    frame_put_u64(fields, lock->last);
}

static void remember(Node *node, Lock lock)
{
    Lock *copy = malloc(sizeof *copy);
    require(copy, "remember a lock");
    *copy = lock;
    LIST_INSERT_HEAD(&node->locks, copy, of_node);
}

/* Takes the range of `cut` out of its owner's locks. Returns whether it met any. */
static bool forget_range(Node *node, const Lock *cut)
{
    bool has_met = false;
    for (Lock *lock = LIST_FIRST(&node->locks), *next; lock; lock = next) {
        next = LIST_NEXT(lock, of_node);
        if (lock->owner != cut->owner || lock->last < cut->first || lock->first > cut->last)
            continue;
        has_met = true;
        LIST_REMOVE(lock, of_node);
        Lock before = *lock;
        Lock after = *lock;
        free(lock);
        before.last = cut->first - 1;
        after.first = cut->last + 1;
        if (before.first < cut->first)
            remember(node, before);
        if (after.last > cut->last)
            remember(node, after);
    }
    return has_met;
}

static int prepare(Mount *mount, Node *node, const Lock *lock)
{
    return node->local_fd >= 0 ? ENOLCK : handles_ensure_open(mount, node, lock->handle);
}

int handle_getlk(const Call *call)
{
    Lock lock = lock_asked(call->node, call->body);
    int error = prepare(call->mount, call->node, &lock);
    if (error)
        return error;
    lock.flags |= SHARE_LOCK_TEST;
    begin_lock(call->mount, call->node, &lock, NULL);
    Reply reply = uplink_flush(call->mount);
    struct fuse_lk_out found = {{.type = frame_get_u32(&reply.fields)}};
    found.lk.start = frame_get_u64(&reply.fields);
    found.lk.end = frame_get_u64(&reply.fields);
    error = reply_outcome(&reply);
    return error ? error : kernel_reply(call, &found, sizeof found);
}

/* The reply waits until the kernel has forgotten what the lock's last holder changed. */
static int take(Mount *mount, Node *node, uint64_t unique, const struct fuse_lk_in *request)
{
    Lock lock = lock_asked(node, request);
    int error = prepare(mount, node, &lock);
    if (error)
        return error;
    begin_lock(mount, node, &lock, NULL);
    error = uplink_flush(mount).error;
    /* flock gives up the old lock before it asks for the new one. */
    if (!error || lock.flags & SHARE_LOCK_FLOCK)
        forget_range(node, &lock);
    if (error)
        return error;
    remember(node, lock);
    if (!node_is_trusted(node))
        notify_node(mount, node);
    cache_tidy(mount);
    notify_then_reply(mount, unique);
    return REPLIED;
}

static void end_wait(Mount *mount, Waiter *waiter, int outcome)
{
    if (outcome != REPLIED)
        kernel_send(mount->device, waiter->unique, outcome, NULL, 0);
    TAILQ_REMOVE(&mount->waiters, waiter, of_mount);
    free(waiter);
}

void locks_retry_waiters(Mount *mount)
{
    for (Waiter *waiter = TAILQ_FIRST(&mount->waiters), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, of_mount);
        Node *node = node_find(&mount->nodes, waiter->node);
        int outcome = node ? take(mount, node, waiter->unique, &waiter->request) : ESTALE;
        if (outcome != EAGAIN)
            end_wait(mount, waiter, outcome);
    }
}

static void give_up(Mount *mount, Node *node, const Lock *range)
{
    if (!forget_range(node, range))
        return;
    begin_lock(mount, node, range, NULL);
    uplink_flush(mount);
    locks_retry_waiters(mount);
}

int handle_setlk(const Call *call)
{
    const struct fuse_lk_in *request = call->body;
    if (request->lk.type == F_UNLCK) {
        Lock range = lock_asked(call->node, request);
        give_up(call->mount, call->node, &range);
        return 0;
    }
    int outcome = take(call->mount, call->node, call->header->unique, request);
    if (outcome != EAGAIN || call->header->opcode != FUSE_SETLKW)
        return outcome;
    Waiter *waiter = malloc(sizeof *waiter);
    if (!waiter)
        return ENOLCK;
    *waiter = (Waiter){call->header->unique, call->node->id, *request};
    TAILQ_INSERT_TAIL(&call->mount->waiters, waiter, of_mount);
    return REPLIED;
}

/* Any other request has been answered by now. */
int handle_interrupt(const Call *call)
{
    const struct fuse_interrupt_in *request = call->body;
    Waiter *waiter;
    TAILQ_FOREACH(waiter, &call->mount->waiters, of_mount)
    {
        if (waiter->unique == request->unique) {
            end_wait(call->mount, waiter, EINTR);
            break;
        }
    }
    return REPLIED;
}

static Lock whole_file(uint64_t owner)
{
    return (Lock){owner, .type = F_UNLCK, .last = SHARE_LOCK_END};
}

void locks_drop_owner(Mount *mount, Node *node, uint64_t owner)
{
    Lock range = whole_file(owner);
    give_up(mount, node, &range);
}

void locks_drop_handle(Mount *mount, Node *node, const Handle *handle)
{
    for (const Lock *lock = LIST_FIRST(&node->locks); lock;) {
        if (lock->handle != handle) {
            lock = LIST_NEXT(lock, of_node);
            continue;
        }
        locks_drop_owner(mount, node, lock->owner);
        lock = LIST_FIRST(&node->locks);
    }
}

/* If the connection has ended again, the next one decides. */
static void check_retaken(__attribute__((unused)) Mount *mount, Node *node,
                          __attribute__((unused)) Frame *request, Reply *reply)
{
    node->has_lost_locks |= reply->error && reply->error != ENOTCONN;
}

static void check_unchanged(__attribute__((unused)) Mount *mount, Node *node,
                            __attribute__((unused)) Frame *request, Reply *reply)
{
    ShareStat status = share_get_stat(&reply->fields);
    node->has_lost_locks |=
        !reply->fields.is_bad &&
        memcmp(&status.modified, &node->status.modified, sizeof status.modified) != 0;
}

static void begin_reclaim(Mount *mount, const Node *node)
{
    bool guards_contents = false;
    const Lock *lock;
    LIST_FOREACH(lock, &node->locks, of_node)
    {
        begin_lock(mount, node, lock, check_retaken);
        guards_contents |= !(lock->flags & SHARE_LOCK_FLOCK);
    }
    /* A write of our own that was not answered may have changed it too. */
    if (guards_contents && !uplink_may_have_changed(mount, node))
        uplink_begin(mount, SHARE_STAT, node, check_unchanged);
}

static void lose_handles(Mount *mount, Node *node)
{
    Handle *handle;
    LIST_FOREACH(handle, &node->handles, of_node)
    handle->is_lost = true;
    uplink_cancel_changes(mount, node);
    notify_node(mount, node);
}

/* A database's lock also guards its journals, which SQLite names after it with a dash and more. A
 * lock on its WAL index guards the database and all of those. */
static void lose(Mount *mount, Node *node)
{
    while (!LIST_EMPTY(&node->locks)) {
        Lock range = whole_file(LIST_FIRST(&node->locks)->owner);
        forget_range(node, &range);
        begin_lock(mount, node, &range, NULL);
    }
    lose_handles(mount, node);
    const Name *own = LIST_FIRST(&node->names);
    if (!own)
        return;
    size_t length = strlen(own->text) - (is_wal_index(node) ? strlen(WAL_INDEX_SUFFIX) : 0);
    for (const Name *name = LIST_FIRST(&own->directory->children); name;
         name = LIST_NEXT(name, of_directory))
        if (name->node && strncmp(name->text, own->text, length) == 0 &&
            (name->text[length] == '-' || !name->text[length]))
            lose_handles(mount, name->node);
}

void locks_reclaim(Mount *mount, bool is_clone)
{
    Node *node;
    LIST_FOREACH(node, &mount->nodes.all, of_mount)
    {
        node->has_lost_locks = is_clone && !LIST_EMPTY(&node->locks);
        if (!is_clone)
            begin_reclaim(mount, node);
    }
    uplink_flush(mount);
    LIST_FOREACH(node, &mount->nodes.all, of_mount)
    if (node->has_lost_locks)
        lose(mount, node);
    uplink_flush(mount);
}
