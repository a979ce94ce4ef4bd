#include "agent/mount/uplink.h"

#include "agent/mount/mailbox.h"
#include "agent/mount/nodes.h"
#include "agent/system.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* The worker replaces a volume's server, so that is worth a long wait. */
#define VOLUME_PATIENCE_SECONDS 120
#define FOLDER_PATIENCE_SECONDS 10
/* A client's machine can vanish without closing its connection. */
#define FOLDER_SILENCE_SECONDS 30
#define BATCH_DELAY_MS 20
#define BATCH_SIZE_MAX ((size_t)256 << 10)
#define BATCH_COUNT_MAX 256
#define COPIED_DATA_MAX ((size_t)64 << 10)

typedef struct {
    size_t offset; /* of its frame */
    uint32_t type;
    uint64_t node;
    ReplyHandler on_reply;
    size_t append_offset; /* of its SHARE_WRITE_APPEND, or 0 */
    bool is_repeat, forbids_repeat, is_cancelled;
} Pending;

typedef struct {
    FrameWriter frames;
    const void *tail; /* data that ends the last frame */
    size_t tail_size;
    size_t sent; /* bytes, on this connection */
    Pending *pending;
    size_t count, capacity, answered;
    int64_t due_at;
    Reply last;
} Batch;

struct Uplink {
    const UplinkEvents *events;
    int fd; /* -1 unless connected */
    bool has_connected, is_abandoned, is_roomy;
    bool has_mail;      /* the doorbell rang during a wait here, and is to ring again */
    int seconds_waited; /* counted one by one, since under some VMMs the clock leaps in a pause */
    int64_t next_second_at;
    FrameBuffer input;
    Batch ordinary, setup;
    Batch *batch; /* `setup` during on_connect */
};

Uplink *uplink_new(const UplinkEvents *events)
{
    Uplink *uplink = malloc(sizeof *uplink);
    if (uplink)
        *uplink = (Uplink){events, -1, .batch = &uplink->ordinary};
    return uplink;
}

static void batch_done(Batch *batch)
{
    frame_writer_done(&batch->frames);
    free(batch->pending);
    *batch = (Batch){0};
}

void uplink_free(Uplink *uplink)
{
    if (!uplink)
        return;
    close_fd(&uplink->fd);
    frame_buffer_done(&uplink->input);
    batch_done(&uplink->ordinary);
    free(uplink);
}

static FrameWriter *begin(Mount *mount, uint32_t type, const Node *node, bool takes_any_file,
                          ReplyHandler on_reply)
{
    Batch *batch = mount->uplink->batch;
    if (batch->count == batch->capacity) {
        size_t capacity = 2 * batch->capacity + 16;
        Pending *grown = reallocarray(batch->pending, capacity, sizeof *grown);
        require(grown, "keep a mount's requests");
        batch->pending = grown;
        batch->capacity = capacity;
    }
    if (batch->count == 0)
        batch->due_at = monotonic_ms() + BATCH_DELAY_MS;
    batch->pending[batch->count++] = (Pending){batch->frames.size, type, node->id, on_reply};
    frame_begin(&batch->frames, type);
    node_put_target(&batch->frames, node, takes_any_file);
    return &batch->frames;
}

FrameWriter *uplink_begin(Mount *mount, uint32_t type, const Node *node, ReplyHandler on_reply)
{
    return begin(mount, type, node, false, on_reply);
}

FrameWriter *uplink_begin_at_path(Mount *mount, uint32_t type, const Node *node,
                                  ReplyHandler on_reply)
{
    return begin(mount, type, node, true, on_reply);
}

bool uplink_put_data(Mount *mount, bool appends, const void *data, size_t size)
{
    Batch *batch = mount->uplink->batch;
    FrameWriter *frames = &batch->frames;
    batch->pending[batch->count - 1].append_offset = appends ? frames->size : 0;
    frame_put_u32(frames, appends ? SHARE_WRITE_APPEND : SHARE_WRITE_AT);
    if (size <= COPIED_DATA_MAX || frames->is_bad) {
        frame_put_rest(frames, data, size);
        return true;
    }
    uint32_t payload_size =
        (uint32_t)(frames->size - frames->frame_start - FRAME_HEADER_SIZE + size);
    memcpy(frames->data + frames->frame_start, &payload_size, sizeof payload_size);
    batch->tail = data;
    batch->tail_size = size;
    return false;
}

void uplink_forbid_repeat(Mount *mount)
{
    Batch *batch = mount->uplink->batch;
    batch->pending[batch->count - 1].forbids_repeat = true;
}

static bool changes(const Pending *pending, const Node *node)
{
    return pending->node == node->id &&
           (pending->type == SHARE_WRITE || pending->type == SHARE_SET ||
            pending->type == SHARE_ALLOCATE);
}

bool uplink_may_have_changed(const Mount *mount, const Node *node)
{
    const Batch *batch = &mount->uplink->ordinary;
    for (size_t i = batch->answered; i < batch->count; i++)
        if (batch->pending[i].is_repeat && changes(&batch->pending[i], node))
            return true;
    return false;
}

/* Each keeps its place in the batch, as a request that does nothing. */
static void cancel(Batch *batch, Pending *pending)
{
    const uint32_t harmless = SHARE_SPACE;
    pending->is_cancelled = true;
    if (!batch->frames.is_bad)
        memcpy(batch->frames.data + pending->offset + sizeof(uint32_t), &harmless, sizeof harmless);
}

void uplink_cancel_changes(Mount *mount, const Node *node)
{
    Batch *batch = &mount->uplink->ordinary;
    for (size_t i = batch->answered; i < batch->count; i++)
        if (changes(&batch->pending[i], node))
            cancel(batch, &batch->pending[i]);
}

static void deliver(Mount *mount, Batch *batch, Reply reply, uint32_t flags)
{
    const Pending *pending = &batch->pending[batch->answered++];
    Node *node = node_find(&mount->nodes, pending->node);
    if (node && flags & SHARE_REPLY_WATCHED && !node->is_watched) {
        node->is_watched = true;
        node->is_current = false;
    }
    if (pending->is_cancelled)
        reply = (Reply){EIO, .fields.is_bad = true};
    reply.is_repeat = pending->is_repeat;
    batch->last = reply;
    if (!pending->on_reply)
        return;
    Frame request = {.is_bad = batch->frames.is_bad};
    if (!request.is_bad) {
        request.unread = batch->frames.data + pending->offset + FRAME_HEADER_SIZE;
        request.unread_size = batch->frames.size - pending->offset - FRAME_HEADER_SIZE;
    }
    share_get_target(&request);
    pending->on_reply(mount, node, &request, &reply);
}

static void fail_rest(Mount *mount, Batch *batch, int error)
{
    while (batch->answered < batch->count)
        deliver(mount, batch, (Reply){error, .fields.is_bad = true}, 0);
}

static void set_connection(Mount *mount, int fd)
{
    Uplink *uplink = mount->uplink;
    close_fd(&uplink->fd);
    uplink->fd = fd;
    uplink->is_roomy = false;
    uplink->input.start = uplink->input.end = 0;
    uplink->seconds_waited = 0;
    uplink->next_second_at = monotonic_ms() + 1000;

    Batch *batch = &uplink->ordinary;
    for (size_t i = batch->answered; i < batch->count; i++) {
        Pending *pending = &batch->pending[i];
        pending->is_repeat |= pending->offset < batch->sent;
        if (pending->is_repeat && pending->append_offset)
            batch->frames.data[pending->append_offset] = SHARE_WRITE_APPEND_AGAIN;
        if (pending->is_repeat && pending->forbids_repeat)
            cancel(batch, pending);
    }
    batch->sent = batch->answered < batch->count ? batch->pending[batch->answered].offset : 0;
    SCOPE_MAILBOX_LOCK;
    mount->mailbox->is_connected = fd >= 0;
}

static void abandon(Mount *mount)
{
    if (mount->uplink->is_abandoned)
        return;
    set_connection(mount, -1);
    mount->uplink->is_abandoned = true;
    mount->uplink->events->on_abandon(mount);
}

static bool take_reply(Mount *mount, Frame *frame)
{
    Uplink *uplink = mount->uplink;
    Batch *batch = uplink->batch;
    uint32_t error = frame_get_u32(frame);
    uint32_t flags = frame_get_u32(frame);
    /* The kernel takes no other numbers. */
    if (frame->is_bad || error >= 512 || batch->answered == batch->count ||
        batch->pending[batch->answered].offset >= batch->sent)
        return false;
    uplink->is_roomy = flags & SHARE_REPLY_ROOMY;
    frame->is_bad = error != 0;
    /* ENOSYS would make the kernel stop asking for good. */
    deliver(mount, batch, (Reply){error == ENOSYS ? EOPNOTSUPP : (int)error, .fields = *frame},
            flags);
    return true;
}

static bool take_frame(Mount *mount, Frame *frame)
{
    if (frame->type == SHARE_REPLY)
        return take_reply(mount, frame);
    if (frame->type == SHARE_FAREWELL)
        abandon(mount);
    if (frame->type != SHARE_CHANGED)
        return true;
    Node *directory = node_find(&mount->nodes, frame_get_u64(frame));
    uint32_t change = frame_get_u32(frame);
    const char *name = frame_get_string(frame);
    if (!frame->is_bad && (directory || change == SHARE_CHANGE_UNKNOWN))
        mount->uplink->events->on_notice(mount, directory, change, name);
    return !frame->is_bad;
}

/* Takes the frames that have come. It stops after a batch's last reply, which is still to be used.
 */
static void take_frames(Mount *mount)
{
    Uplink *uplink = mount->uplink;
    const Batch *batch = uplink->batch;
    while (uplink->fd >= 0 && (batch->count == 0 || batch->answered < batch->count)) {
        Frame frame;
        FrameStatus status = frame_buffer_next(&uplink->input, &frame);
        if (status == FRAME_INCOMPLETE)
            return;
        if (status == FRAME_OVERSIZED || !take_frame(mount, &frame))
            set_connection(mount, -1);
    }
}

static void receive(Mount *mount)
{
    Uplink *uplink = mount->uplink;
    size_t size = 0;
    void *space = frame_buffer_space(&uplink->input, &size);
    ssize_t count = space ? recv(uplink->fd, space, size, MSG_DONTWAIT) : 0;
    if (count > 0) {
        uplink->input.end += (size_t)count;
        uplink->seconds_waited = 0;
        take_frames(mount);
    } else if (count == 0 || errno != EAGAIN) {
        set_connection(mount, -1);
    }
}

/* Returns whether there is more to send. */
static bool transmit(Mount *mount)
{
    Uplink *uplink = mount->uplink;
    Batch *batch = uplink->batch;
    size_t own = batch->frames.size;
    size_t from_own = batch->sent < own ? batch->sent : own;
    size_t from_tail = batch->sent - from_own;
    if (batch->sent == own + batch->tail_size)
        return false;
    struct iovec parts[] = {{batch->frames.data + from_own, own - from_own}, {0}};
    if (batch->tail)
        parts[1] = (struct iovec){(char *)batch->tail + from_tail, batch->tail_size - from_tail};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    ssize_t count = sendmsg(uplink->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count > 0) {
        batch->sent += (size_t)count;
        uplink->seconds_waited = 0;
    } else if (errno != EAGAIN) {
        set_connection(mount, -1);
    }
    return batch->sent < own + batch->tail_size;
}

static void count_second(Mount *mount)
{
    Uplink *uplink = mount->uplink;
    bool is_folder = mount->flags & MOUNT_FOLDER;
    int patience = is_folder ? FOLDER_PATIENCE_SECONDS : VOLUME_PATIENCE_SECONDS;
    uplink->next_second_at = monotonic_ms() + 1000;
    uplink->seconds_waited++;
    if (uplink->fd < 0 ? uplink->seconds_waited >= patience
                       : is_folder && uplink->seconds_waited >= FOLDER_SILENCE_SECONDS)
        abandon(mount);
}

void uplink_check_mail(Mount *mount)
{
    Uplink *uplink = mount->uplink;
    Mailbox *mailbox = mount->mailbox;
    pthread_mutex_lock(&mailbox_lock);
    int fd = take_fd(&mailbox->connection);
    bool is_clone = mailbox->is_clone;
    /* A folder's client serves only the sandbox that it was given. */
    bool is_over = mailbox->should_end || (fd < 0 && is_clone && mount->flags & MOUNT_FOLDER);
    mailbox->is_clone &= fd < 0;
    mailbox->is_connected |= fd >= 0;
    pthread_mutex_unlock(&mailbox_lock);
    if (is_over) {
        close_fd(&fd);
        abandon(mount);
    }
    if (fd < 0)
        return;
    set_connection(mount, fd);
    uplink->is_abandoned = false;
    uplink->batch = &uplink->setup;
    uplink->events->on_connect(mount, !uplink->has_connected, is_clone);
    uplink->has_connected = true;
    uplink->batch = &uplink->ordinary;
    batch_done(&uplink->setup);
}

static void advance(Mount *mount)
{
    Uplink *uplink = mount->uplink;
    Batch *batch = uplink->batch;
    bool has_more = uplink->fd >= 0 && transmit(mount);
    struct pollfd waits[] = {{uplink->fd, has_more ? POLLIN | POLLOUT : POLLIN},
                             {batch == &uplink->setup ? -1 : mount->mailbox->doorbell, POLLIN}};
    if (poll(waits, COUNT_OF(waits), 1000) == 0)
        count_second(mount);
    else if (waits[0].revents & ~POLLOUT)
        receive(mount);
    if (!waits[1].revents || batch->answered == batch->count)
        return;
    eventfd_read(mount->mailbox->doorbell, &(eventfd_t){0});
    uplink->has_mail = true;
    uplink_check_mail(mount);
}

/* Setting up belongs to one connection, so it does not wait for another. */
static int reason_to_give_up(const Uplink *uplink)
{
    const Batch *batch = uplink->batch;
    if (batch->frames.is_bad)
        return ENOMEM;
    return uplink->is_abandoned || (uplink->fd < 0 && batch == &uplink->setup) ? ENOTCONN : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): on_connect flushes, but takes no further connection */
Reply uplink_flush(Mount *mount)
{
    Uplink *uplink = mount->uplink;
    Batch *batch = uplink->batch;
    if (batch->count == 0)
        return (Reply){0};
    if (uplink->fd >= 0)
        uplink->seconds_waited = 0;
    for (take_frames(mount); batch->answered < batch->count; take_frames(mount)) {
        int error = reason_to_give_up(uplink);
        if (error)
            fail_rest(mount, batch, error);
        else
            advance(mount);
    }
    frame_writer_reset(&batch->frames);
    batch->count = batch->answered = batch->sent = batch->tail_size = 0;
    batch->tail = NULL;
    if (uplink->has_mail && batch == &uplink->ordinary) {
        uplink->has_mail = false;
        eventfd_write(mount->mailbox->doorbell, 1);
    }
    return batch->last;
}

bool uplink_is_roomy(const Mount *mount)
{
    return mount->uplink->is_roomy;
}

bool uplink_is_connected(const Mount *mount)
{
    return mount->uplink->fd >= 0;
}

struct pollfd uplink_poll_entry(const Mount *mount)
{
    return (struct pollfd){mount->uplink->fd, POLLIN};
}

int uplink_timeout_ms(const Mount *mount)
{
    const Uplink *uplink = mount->uplink;
    if (uplink->fd < 0)
        return uplink->is_abandoned ? -1 : 1000;
    return uplink->ordinary.count > 0 ? BATCH_DELAY_MS : -1;
}

void uplink_step(Mount *mount, bool is_readable)
{
    Uplink *uplink = mount->uplink;
    const Batch *batch = &uplink->ordinary;
    bool is_waiting = uplink->fd < 0 && !uplink->is_abandoned;
    if (is_waiting && monotonic_ms() >= uplink->next_second_at)
        count_second(mount);
    bool is_full = batch->count >= BATCH_COUNT_MAX || batch->frames.size >= BATCH_SIZE_MAX;
    if (is_full || (batch->count > 0 && !is_waiting && monotonic_ms() >= batch->due_at))
        uplink_flush(mount);
    take_frames(mount);
    if (is_readable && uplink->fd >= 0)
        receive(mount);
}
