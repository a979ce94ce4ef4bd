/* Spare threads wait in accept(), so that a request seldom pays for making one. */
#include "agent/server.h"

#include "agent/disk.h"
#include "agent/environment/published.h"
#include "agent/freezer.h"
#include "agent/handshake.h"
#include "agent/mount/mounts.h"
#include "agent/process/requests.h"
#include "agent/process/table.h"
#include "agent/requests.h"
#include "agent/resize.h"
#include "agent/shutdown.h"
#include "agent/system.h"
#include "agent/user.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>

/* A guest in a pool has two connections open, and is asked a third thing. */
#define SPARE_THREADS 4
#define THREAD_STACK_SIZE ((size_t)512 << 10)
#define ACCEPT_RETRY_MICROSECONDS 50000
#define WARM_UP_ID "warm-up"
#define WARM_UP_TIMEOUT_MS 30000

static void run_command(int fd, const char *user, const char *script)
{
    __attribute__((cleanup(frame_writer_done))) FrameWriter fields = {0};
    frame_begin(&fields, REQUEST_SPAWN);
    spawn_spec_put(&fields, &(SpawnSpec){.id = WARM_UP_ID,
                                         .flags = SPAWN_SERVICE,
                                         .timeout_ms = WARM_UP_TIMEOUT_MS,
                                         .user = user,
                                         .arguments = (const char *[]){"sh", "-c", script, NULL}});
    frame_put_u64(&fields, 0);
    if (fields.is_bad)
        return;

    Connection connection = {.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)};
    serve_spawn(&connection, &(Frame){.type = REQUEST_SPAWN,
                                      .unread = fields.data + FRAME_HEADER_SIZE,
                                      .unread_size = fields.size - FRAME_HEADER_SIZE});
    connection_done(&connection);

    SCOPE_TABLE_LOCK;
    Process *process = table_find((ProcessSelector){WARM_UP_ID});
    if (process && process->doorbell < 0)
        table_remove(process);
}

/* Runs a command that changes nothing, so that the next one finds its code translated and its pages
 * mapped. Its frames go to `fd`, to warm that path too. An image with no shell is no failure. */
static void warm_up(int fd)
{
    mounts_warm_up();
    published_warm_up();
    run_command(fd, "root", "env echo warm"); /* unlike sh, most programs load the locale */
    /* Agents' tools run bash, many as a login shell. This reads a profile, but runs only ours. */
    run_command(fd, "",
                "exec bash --noprofile -lc 'bash -n /etc/profile; [ $(id -u) = 0 ];"
                " run-parts --list /etc/profile.d;"
                " for i in /etc/profile.d/00-spac[e].sh; do if [ -r $i ]; then . $i; fi; done'");
    run_command(fd, "", "echo warm");
}

static int server_listener = -1;
static atomic_int spare_count;

static bool receive_exact(int fd, void *buffer, size_t size)
{
    return recv(fd, buffer, size, MSG_WAITALL) == (ssize_t)size;
}

/* MSG_MORE lets the reply share a packet with the end of the connection. */
static void reply(int fd, bool succeeded)
{
    LinkReply message = {LINK_MAGIC, LINK_VERSION, succeeded ? 0 : (uint16_t)errno};
    send(fd, &message, sizeof message, MSG_MORE);
    shutdown(fd, SHUT_WR);
}

static void serve_handshake(int fd, const LinkPreamble *preamble)
{
    LinkHandshake handshake;
    if (!receive_exact(fd, &handshake, sizeof handshake))
        return;
    bool applied = handshake_apply(preamble->token, &handshake, fd);
    if (!applied && errno == EACCES)
        return;
    reply(fd, applied);
    if (applied)
        freezer_release();
}

static void reply_frozen(void *fd)
{
    mounts_hold();
    reply(*(int *)fd, true);
}

static void serve_size(int fd)
{
    LinkSize size;
    if (receive_exact(fd, &size, sizeof size))
        reply(fd, resize_guest(&size));
}

static void serve_fixed(int fd, LinkKind kind)
{
    switch (kind) {
    case LINK_KIND_SYNC:
        disk_await_trim();
        sync(); /* first: a frozen FUSE server would stall it */
        /* A host that has given up waiting would not thaw them. */
        if (poll(&(struct pollfd){fd, POLLRDHUP}, 1, 0) != 0)
            break;
        freezer_hold(reply_frozen, &fd);
        mounts_release();
        break;
    case LINK_KIND_SHUTDOWN:
        disk_await_trim();
        freezer_release();
        reply(fd, shutdown_guest());
        break;
    case LINK_KIND_WARM_UP:
        warm_up(fd);
        break;
    case LINK_KIND_RESIZE:
        serve_size(fd);
        break;
    case LINK_KIND_TRIM:
        if (!disk_trim(fd))
            reply(fd, false);
        break;
    default:
        reply(fd, fail_with(ENOSYS));
    }
}

static void serve(int accepted)
{
    auto_fd int fd = accepted;
    LinkPreamble preamble;
    if (!receive_exact(fd, &preamble, sizeof preamble) || preamble.magic != LINK_MAGIC)
        return;
    if (preamble.kind == LINK_KIND_HANDSHAKE)
        serve_handshake(fd, &preamble);
    else if (!handshake_admits(preamble.token))
        return;
    else if (preamble.kind == LINK_KIND_REQUEST)
        requests_serve(take_fd(&fd));
    else
        serve_fixed(fd, preamble.kind);
}

static bool add_spare_thread(void);

static void *run_thread(void *unused)
{
    for (;;) {
        int fd = accept4(server_listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0) {
            usleep(ACCEPT_RETRY_MICROSECONDS);
            continue;
        }
        if (--spare_count == 0)
            add_spare_thread();
        serve(fd);
        user_stop_acting();
        if (spare_count >= SPARE_THREADS)
            return unused;
        spare_count++;
    }
}

static bool add_spare_thread(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    spare_count++;
    int error = pthread_create(&thread, &attributes, run_thread, NULL);
    pthread_attr_destroy(&attributes);
    if (error)
        spare_count--;
    return !error || fail_with(error);
}

void server_start(int listener)
{
    server_listener = listener;
    for (int i = 0; i < SPARE_THREADS; i++)
        require(add_spare_thread(), "start a thread");
}
