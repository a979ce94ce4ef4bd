#include "agent/mount/mounts.h"

#include "agent/modules.h"
#include "agent/mount/loop.h"
#include "agent/mount/mailbox.h"
#include "agent/system.h"
#include "agent/user.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <time.h>

#define CATCH_UP_SECONDS 3
#define HOLD_SECONDS 20
#define END_SECONDS 20
#define WARM_UP_PATH "/dev/.warm-up"

/* Guarded by mailbox_lock. */
static LIST_HEAD(, Mailbox) mailboxes;
static int hold_count; /* the next hold may begin before the last one's release */

void mounts_init(void)
{
    /* A kernel may have it built in, and one that lacks it refuses each mount. */
    modules_probe("fuse");
}

static void ring(const Mailbox *mailbox)
{
    eventfd_write(mailbox->doorbell, 1);
}

/* With the lock. Waits until no mount `is_awaited`, or for that long. */
static void await_all(bool (*is_awaited)(const Mailbox *mailbox), int seconds)
{
    struct timespec limit;
    clock_gettime(CLOCK_MONOTONIC, &limit);
    limit.tv_sec += seconds;
    pthread_cond_broadcast(&mailbox_changed);
    for (const Mailbox *mailbox = LIST_FIRST(&mailboxes); mailbox;) {
        if (!is_awaited(mailbox))
            mailbox = LIST_NEXT(mailbox, of_all);
        else if (pthread_cond_clockwait(&mailbox_changed, &mailbox_lock, CLOCK_MONOTONIC, &limit))
            return;
        else
            mailbox = LIST_FIRST(&mailboxes);
    }
}

static bool has_server(const Mailbox *mailbox)
{
    return mailbox->is_connected || mailbox->connection >= 0;
}

static bool is_behind(const Mailbox *mailbox)
{
    return mailbox->should_end ||
           (has_server(mailbox) && mailbox->catch_ups_done < mailbox->catch_ups_asked);
}

void mounts_catch_up(void)
{
    SCOPE_MAILBOX_LOCK;
    Mailbox *mailbox;
    LIST_FOREACH(mailbox, &mailboxes, of_all)
    {
        mailbox->catch_ups_asked++;
        ring(mailbox);
    }
    if (!LIST_EMPTY(&mailboxes))
        await_all(is_behind, CATCH_UP_SECONDS);
}

static void set_holding(bool should_hold)
{
    Mailbox *mailbox;
    LIST_FOREACH(mailbox, &mailboxes, of_all)
    {
        mailbox->should_hold = should_hold;
        ring(mailbox);
    }
}

static bool is_busy(const Mailbox *mailbox)
{
    return mailbox->should_hold && has_server(mailbox) && !mailbox->is_held;
}

void mounts_hold(void)
{
    SCOPE_MAILBOX_LOCK;
    set_holding(++hold_count > 0);
    await_all(is_busy, HOLD_SECONDS);
}

void mounts_release(void)
{
    SCOPE_MAILBOX_LOCK;
    set_holding(--hold_count > 0);
}

void mounts_note_clone(bool keeps_volumes)
{
    SCOPE_MAILBOX_LOCK;
    Mailbox *mailbox;
    LIST_FOREACH(mailbox, &mailboxes, of_all)
    {
        mailbox->is_clone = true;
        mailbox->should_end |= !keeps_volumes && !(mailbox->flags & MOUNT_FOLDER);
        close_fd(&mailbox->connection);
        ring(mailbox);
    }
}

static bool is_listed(const char *const *paths, const char *path)
{
    while (*paths && strcmp(*paths, path) != 0)
        paths++;
    return *paths != NULL;
}

static bool is_ending(const Mailbox *mailbox)
{
    return mailbox->should_end;
}

/* The host's list of volumes is the truth. A folder takes the place only of one whose client has
 * gone. */
static bool gives_way(const Mailbox *mailbox, const MountRequest *request)
{
    bool is_in_the_way =
        strcmp(mailbox->path, request->path) == 0 &&
        (strcmp(mailbox->source, request->source) != 0 || mailbox->flags != request->flags);
    if (request->flags & MOUNT_FOLDER)
        return is_in_the_way && mailbox->flags & MOUNT_FOLDER && !has_server(mailbox);
    return is_in_the_way ||
           (!(mailbox->flags & MOUNT_FOLDER) && !is_listed(request->volume_paths, mailbox->path));
}

/* With the lock. Ends the mounts that give way, and returns the one that is left at the path. */
static Mailbox *clear_path(const MountRequest *request, size_t *ret_count)
{
    Mailbox *mailbox;
    LIST_FOREACH(mailbox, &mailboxes, of_all)
    {
        if (gives_way(mailbox, request)) {
            mailbox->should_end = true;
            ring(mailbox);
        }
    }
    await_all(is_ending, END_SECONDS);
    LIST_FOREACH(mailbox, &mailboxes, of_all)
    {
        if (strcmp(mailbox->path, request->path) == 0)
            return mailbox;
        ++*ret_count;
    }
    return NULL;
}

/* With the lock. The reply goes first, since the mount's requests follow it. */
static void hand_over(Mailbox *mailbox, Connection *connection)
{
    reply_ok(connection);
    connection_flush(connection);
    close_fd(&mailbox->connection);
    mailbox->connection = take_fd(&connection->fd);
    ring(mailbox);
}

/* Returns true if `fresh` is listed, and is to be mounted. Else the request has been answered. */
static bool reconnect_or_list(Connection *connection, const MountRequest *request, Mailbox *fresh)
{
    SCOPE_MAILBOX_LOCK;
    size_t count = 0;
    Mailbox *mailbox = clear_path(request, &count);
    if (mailbox && (mailbox->should_end || strcmp(mailbox->source, request->source) != 0))
        return reply_error(connection, EBUSY, "something else is mounted at %s", request->path);
    if (mailbox) {
        hand_over(mailbox, connection);
        return false;
    }
    if (count >= SHARE_MOUNTS_MAX)
        return reply_error(connection, EMFILE, "a sandbox has at most %d mounts", SHARE_MOUNTS_MAX);
    LIST_INSERT_HEAD(&mailboxes, fresh, of_all);
    return true;
}

static void mount_and_run(Connection *connection, const char *user_name, Mailbox *mailbox)
{
    User user;
    if (!user_find(connection, user_name, &user))
        return;
    Mount *mount = mount_new(mailbox, user.uid, user.gid);
    if (!mount) {
        reply_errno(connection, "cannot mount at %s", mailbox->path);
        return;
    }
    {
        SCOPE_MAILBOX_LOCK;
        hand_over(mailbox, connection);
    }
    mount_run(mount);
    mount_free(mount);
}

void serve_mount(Connection *connection, Frame *fields)
{
    MountRequest request = {frame_get_string(fields)};
    request.source = frame_get_string(fields);
    request.flags = frame_get_u32(fields);
    request.user = frame_get_string(fields);
    auto_free const char **volume_paths = frame_get_strings(fields, SHARE_MOUNTS_MAX);
    request.volume_paths = volume_paths;
    if (!request_is_sound(connection, fields))
        return;
    if (request.flags & ~(MOUNT_READ_ONLY | MOUNT_FOLDER)) {
        reply_error(connection, ENOSYS, "unknown flags %#x", request.flags);
        return;
    }
    auto_fd int doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    Mailbox mailbox = {request.path, request.source, request.flags, doorbell, -1};
    if (doorbell < 0) {
        reply_errno(connection, "cannot mount at %s", request.path);
    } else if (reconnect_or_list(connection, &request, &mailbox)) {
        mount_and_run(connection, request.user, &mailbox);
        SCOPE_MAILBOX_LOCK;
        close_fd(&mailbox.connection);
        LIST_REMOVE(&mailbox, of_all);
    }
}

static void *serve_warm_up(void *connection)
{
    __attribute__((cleanup(frame_writer_done))) FrameWriter fields = {0};
    frame_begin(&fields, REQUEST_MOUNT);
    mount_request_put(&fields, &(MountRequest){WARM_UP_PATH, "warm-up", MOUNT_FOLDER});
    if (!fields.is_bad)
        serve_mount(connection, &(Frame){REQUEST_MOUNT, fields.data + FRAME_HEADER_SIZE,
                                         fields.size - FRAME_HEADER_SIZE});
    connection_done(connection);
    return NULL;
}

void mounts_warm_up(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return;
    auto_fd int server = ends[0];
    Connection connection = {.fd = ends[1]};
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve_warm_up, &connection) != 0) {
        connection_done(&connection);
        return;
    }
    (void)!read(server, &(char){0}, 1);
    mounts_catch_up();
    {
        SCOPE_MAILBOX_LOCK;
        Mailbox *mailbox;
        LIST_FOREACH(mailbox, &mailboxes, of_all)
        {
            mailbox->should_end |= strcmp(mailbox->path, WARM_UP_PATH) == 0;
            ring(mailbox);
        }
    }
    pthread_join(thread, NULL);
    rmdir(WARM_UP_PATH);
}
