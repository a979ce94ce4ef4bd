#include "share/server.h"

#include "share/files.h"
#include "share/locks.h"
#include "share/names.h"
#include "share/watches.h"

#include <poll.h>
#include <string.h>

/* Far more than a guest sends before it waits for a reply. */
#define ROOMY_BYTES ((int64_t)16 << 20)
#define OUTPUT_BATCH_SIZE ((size_t)256 << 10)
#define FAREWELL_TIMEOUT SECONDS(2)

typedef enum {
    NEEDS_NO_FILE = 1 << 0,
    NEEDS_DIRECTORY = 1 << 1,
    NEEDS_OPEN_FILE = 1 << 2,
    CHANGES = 1 << 3,
} Traits;

static const struct {
    uint32_t type;
    RequestHandler handle;
    Traits traits;
} handlers[] = {
    {SHARE_STAT, serve_stat},
    {SHARE_LOOK_UP, serve_look_up, NEEDS_DIRECTORY},
    {SHARE_LIST, serve_list, NEEDS_DIRECTORY},
    {SHARE_READ_LINK, serve_read_link},
    {SHARE_MAKE, serve_make, NEEDS_DIRECTORY | CHANGES},
    {SHARE_LINK, serve_link, NEEDS_DIRECTORY | CHANGES},
    {SHARE_REMOVE, serve_remove, NEEDS_DIRECTORY | CHANGES},
    {SHARE_RENAME, serve_rename, NEEDS_DIRECTORY | CHANGES},
    {SHARE_SET, serve_set, CHANGES},
    {SHARE_OPEN, serve_open},
    {SHARE_CLOSE, serve_close, NEEDS_NO_FILE},
    {SHARE_READ, serve_read, NEEDS_OPEN_FILE},
    {SHARE_WRITE, serve_write, NEEDS_OPEN_FILE | CHANGES},
    {SHARE_ALLOCATE, serve_allocate, NEEDS_OPEN_FILE | CHANGES},
    {SHARE_LOCK, serve_lock, NEEDS_OPEN_FILE},
    {SHARE_SYNC, serve_sync},
    {SHARE_SPACE, serve_space, NEEDS_NO_FILE},
};

/* The watch comes before the look, so that no change falls between them. */
static int find_and_handle(Request *request, RequestHandler handle, Traits traits,
                           uint32_t *reply_flags)
{
    Session *session = request->session;
    Target *target = &request->target;
    int error = traits & NEEDS_NO_FILE ? 0 : target_find(session, target->asked, target);
    if (error)
        return error;
    if (traits & NEEDS_OPEN_FILE && !target->open)
        return ESTALE;
    if (traits & NEEDS_DIRECTORY && !S_ISDIR(target->status.mode))
        return ENOTDIR;
    if (S_ISDIR(target->status.mode) && target->asked.node &&
        watches_add(session->watches, target)) {
        *reply_flags |= SHARE_REPLY_WATCHED;
        error = handle == serve_stat ? session_stat(session, target->fd, "", &target->status) : 0;
    }
    return error ? error : handle(request);
}

static int handle_change(Request *request, RequestHandler handle, Traits traits,
                         uint32_t *reply_flags)
{
    Session *session = request->session;
    Ledger *ledger = session->options.ledger;
    int error = session->options.is_read_only ? EROFS : 0;
    if (error || (ledger && (error = ledger_lock(ledger))))
        return error;
    error = find_and_handle(request, handle, traits, reply_flags);
    if (ledger)
        ledger_unlock(ledger);
    session->is_roomy = session_room(session) >= ROOMY_BYTES;
    return error;
}

static int dispatch(Session *session, Frame *frame, FrameWriter *output, uint32_t *reply_flags)
{
    size_t i = 0;
    while (i < G_N_ELEMENTS(handlers) && handlers[i].type != frame->type)
        i++;
    if (i == G_N_ELEMENTS(handlers))
        return ENOSYS;
    Request request = {session, frame, {share_get_target(frame), -1}, output};
    if (frame->is_bad)
        return EPROTO;
    int error = (handlers[i].traits & CHANGES ? handle_change : find_and_handle)(
        &request, handlers[i].handle, handlers[i].traits, reply_flags);
    target_done(&request.target);
    *reply_flags |= session->is_roomy ? SHARE_REPLY_ROOMY : 0;
    return error;
}

/* The notices before a reply are of all that others did before the request. */
static void answer(Session *session, Frame *frame, FrameWriter *output)
{
    watches_collect(session->watches, output);
    size_t start = output->size;
    uint32_t head[2] = {0};
    frame_begin(output, SHARE_REPLY);
    frame_put_rest(output, head, sizeof head);
    head[0] = (uint32_t)dispatch(session, frame, output, &head[1]);
    if (output->is_bad)
        return;
    if (head[0] == 0) {
        memcpy(output->data + start + FRAME_HEADER_SIZE, head, sizeof head);
        return;
    }
    output->size = start;
    frame_begin(output, SHARE_REPLY);
    frame_put_rest(output, head, sizeof head);
}

typedef struct {
    Stream *guest;
    Session session;
    FrameBuffer input;
    FrameWriter output;
    bool is_stopped;
} Server;

/* Waits for `events` on the connection, or for `other_fd`, or until it is told to stop. */
static bool await_guest(Server *server, short events, int other_fd, GError **error)
{
    struct pollfd waits[] = {{server->session.options.stop_fd, POLLIN},
                             {stream_fd(server->guest), events},
                             {other_fd, POLLIN}};
    if (deadline_poll(waits, G_N_ELEMENTS(waits), DEADLINE_NEVER) < 0)
        return fail_errno(error, "poll");
    server->is_stopped = waits[0].revents != 0;
    return true;
}

/* A guest that does not read holds this up, and inotify's own queue bounds what gathers meanwhile.
 */
static bool flush(Server *server, GError **error)
{
    FrameWriter *output = &server->output;
    if (output->is_bad)
        return fail(error, ERROR_INTERNAL, "no memory for a reply");
    for (size_t done = 0; done < output->size;) {
        short events = 0;
        ssize_t count = stream_try_write(server->guest, output->data + done, output->size - done,
                                         &events, error);
        if (count < 0 && (!events || !await_guest(server, events, -1, error)))
            return false;
        if (server->is_stopped)
            return true;
        done += (size_t)MAX(count, 0);
    }
    frame_writer_reset(output);
    return true;
}

static bool receive(Server *server, GError **error)
{
    if (!stream_has_pending(server->guest) &&
        !await_guest(server, POLLIN, watches_fd(server->session.watches), error))
        return false;
    size_t size = 0;
    void *space = frame_buffer_space(&server->input, &size);
    if (!space)
        return fail(error, ERROR_INTERNAL, "no memory for a request");
    short events = 0;
    ssize_t count = stream_try_read(server->guest, space, size, &events, error);
    if (count == 0)
        return fail(error, ERROR_CLOSED, "the sandbox closed the connection");
    server->input.end += (size_t)MAX(count, 0);
    return count > 0 || events;
}

static bool serve_until_stopped(Server *server, GError **error)
{
    while (!server->is_stopped) {
        Frame frame;
        FrameStatus status = frame_buffer_next(&server->input, &frame);
        if (status == FRAME_OVERSIZED)
            return fail(error, ERROR_PROTOCOL, "the sandbox sent a request that is too large");
        if (status == FRAME_READY) {
            answer(&server->session, &frame, &server->output);
            if (server->output.size >= OUTPUT_BATCH_SIZE && !flush(server, error))
                return false;
            continue;
        }
        watches_collect(server->session.watches, &server->output);
        if (!flush(server, error) || (!server->is_stopped && !receive(server, error)))
            return false;
    }
    return true;
}

/* Not after a part of a frame, which the guest would take the farewell to be the rest of. */
static void say_farewell(Server *server)
{
    if (server->output.size > 0)
        return;
    frame_begin(&server->output, SHARE_FAREWELL);
    stream_write(server->guest, server->output.data, server->output.size,
                 deadline_in(FAREWELL_TIMEOUT), NULL);
}

bool share_serve(Stream *guest, const ShareOptions *options, GError **error)
{
    struct stat root;
    if (fstat(options->root_fd, &root) < 0)
        return fail_errno(error, "cannot examine the shared directory");
    Server server = {guest,
                     {.options = *options,
                      .root_device = root.st_dev,
                      .open_files = g_tree_new_full(compare_numbers, NULL, NULL, NULL),
                      .watches = watches_new(),
                      .buffer = g_malloc(SHARE_DATA_MAX)}};
    bool is_stopped = serve_until_stopped(&server, error);
    if (is_stopped)
        say_farewell(&server);
    open_files_close_all(&server.session);
    g_tree_destroy(server.session.open_files);
    watches_free(server.session.watches);
    g_free(server.session.buffer);
    frame_buffer_done(&server.input);
    frame_writer_done(&server.output);
    return is_stopped;
}
