#include "agent/process/requests.h"

#include "agent/process/readers.h"
#include "agent/process/supervisor.h"
#include "agent/system.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <termios.h>

/* Checks the request too. On failure these two have replied. */
static Process *find_process(Connection *connection, const Frame *request, ProcessSelector selector)
{
    if (!request_is_sound(connection, request))
        return NULL;
    Process *process = table_find(selector);
    if (!process)
        reply_error(connection, ESRCH, "no such process");
    return process;
}

static Process *find_running(Connection *connection, const Frame *request, ProcessSelector selector)
{
    Process *process = find_process(connection, request, selector);
    if (!process || process_is_running(process))
        return process;
    reply_error(connection, ESRCH, "the process has ended");
    return NULL;
}

static void attach(Connection *connection, Process *process, uint64_t offset, uint32_t flags)
{
    if (process->doorbell >= 0) {
        if (readers_add(process, connection, offset, flags))
            eventfd_write(process->doorbell, 1);
    } else if ((process->doorbell = eventfd(0, EFD_CLOEXEC)) < 0) {
        reply_errno(connection, "cannot attach");
    } else {
        readers_add(process, connection, offset, flags);
        supervise(process);
    }
}

static bool start(Connection *connection, const SpawnSpec *spec, const SpawnContext *context,
                  Process *process)
{
    table_unlock();
    spawn_apply_context(spec, context);
    auto_fd int doorbell = eventfd(0, EFD_CLOEXEC);
    table_lock();
    if (doorbell < 0)
        return reply_errno(connection, "cannot start a process");
    if (!supervisor_start(connection, spec, spawn_sets_path(spec, context), process))
        return false;
    process->doorbell = take_fd(&doorbell);
    table_mark_started(process);
    return true;
}

static void spawn_new(Connection *connection, const SpawnSpec *spec, const SpawnContext *context)
{
    Process *process = table_add(spec);
    if (!process) {
        if (errno == EAGAIN)
            reply_error(connection, EAGAIN, "the sandbox runs %d commands already",
                        PROCESS_RUNNING_MAX);
        else
            reply_errno(connection, "cannot start a process");
        return;
    }
    if (!start(connection, spec, context, process)) {
        table_remove(process);
        return;
    }
    if (spec->flags & SPAWN_DETACHED)
        readers_put_started(process, 0, &connection->output);
    else
        readers_add(process, connection, 0, 0);
    connection_done(connection); /* a reply this short cannot block */
    supervise(process);
}

void serve_spawn(Connection *connection, Frame *request)
{
    __attribute__((cleanup(spawn_spec_done))) SpawnSpec spec = spawn_spec_get(request);
    uint64_t offset = frame_get_u64(request);
    __attribute__((cleanup(spawn_context_done))) SpawnContext context =
        spawn_context_get(request, &spec);
    if (!request_is_sound(connection, request) ||
        !request_knows_flags(connection, spec.flags, SPAWN_KNOWN_FLAGS))
        return;

    SCOPE_TABLE_LOCK;
    Process *process = table_find((ProcessSelector){spec.id});
    if (!process)
        spawn_new(connection, &spec, &context);
    else if (spec.flags & SPAWN_DETACHED)
        readers_put_started(process, 0, &connection->output);
    else
        attach(connection, process, offset, 0);
}

void serve_attach(Connection *connection, Frame *request)
{
    ProcessSelector selector = process_selector_get(request);
    uint64_t offset = frame_get_u64(request);
    uint32_t flags = frame_get_u32(request);
    SCOPE_TABLE_LOCK;
    Process *process = find_process(connection, request, selector);
    if (process && request_knows_flags(connection, flags, ATTACH_KNOWN_FLAGS))
        attach(connection, process, offset, flags);
}

/* A terminal that nobody has open says so only here; writes just find it full. */
static bool has_hung_up(int fd)
{
    return poll(&(struct pollfd){fd}, 1, 0) != 0;
}

static bool write_input(Connection *connection, int fd, const char *data, size_t size)
{
    while (size > 0) {
        ssize_t count = write(fd, data, size);
        if (count >= 0) {
            data += count;
            size -= (size_t)count;
        } else if (errno != EAGAIN || has_hung_up(fd)) {
            return reply_error(connection, EPIPE, "the process has closed its input");
        } else if (!connection_await(connection, fd, POLLOUT)) {
            return false;
        }
    }
    return true;
}

/* A copy of the descriptor, to write to without the lock. A pipe's own is taken if `is_last`. */
static int borrow_input(Connection *connection, const Frame *frame, ProcessSelector selector,
                        bool is_last)
{
    SCOPE_TABLE_LOCK;
    Process *process = find_running(connection, frame, selector);
    if (!process)
        return -1;
    if (process->child.input < 0) {
        reply_error(connection, EPIPE, "the process's input is closed");
        return -1;
    }
    if (is_last && !(process->flags & SPAWN_TERMINAL))
        return take_fd(&process->child.input);
    int fd = fcntl(process->child.input, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        reply_errno(connection, "cannot reach the process's input");
    return fd;
}

static bool pass_input(Connection *connection, Frame *frame, ProcessSelector selector)
{
    size_t size = 0;
    const char *data = frame_get_rest(frame, &size);
    frame->is_bad |= frame->type != FRAME_DATA && frame->type != FRAME_END;
    auto_fd int fd = borrow_input(connection, frame, selector, frame->type == FRAME_END);
    if (fd < 0)
        return false;
    if (frame->type == FRAME_DATA)
        return write_input(connection, fd, data, size);
    /* A terminal has no end but the key for it. */
    struct termios modes;
    return tcgetattr(fd, &modes) < 0 || write_input(connection, fd, (char *)&modes.c_cc[VEOF], 1);
}

void serve_input(Connection *connection, Frame *request)
{
    ProcessSelector selector = process_selector_get(request);
    char id[PROCESS_ID_MAX + 1];
    request->is_bad |= (size_t)snprintf(id, sizeof id, "%s", selector.id) >= sizeof id;
    selector.id = id;
    if (!request_is_sound(connection, request))
        return;
    Frame frame;
    while (connection_receive(connection, &frame) && pass_input(connection, &frame, selector))
        reply_ok(connection);
}

void serve_signal(Connection *connection, Frame *request)
{
    ProcessSelector selector = process_selector_get(request);
    int number = (int)frame_get_u32(request);
    uint32_t scope = frame_get_u32(request);
    request->is_bad |= scope > SIGNAL_TREE;
    SCOPE_TABLE_LOCK;
    Process *process =
        (scope == SIGNAL_TREE ? find_process : find_running)(connection, request, selector);
    if (!process)
        return;
    pid_t pid = process->child.pid;
    if (scope == SIGNAL_TREE ? supervisor_kill_tree(process)
                             : kill(scope == SIGNAL_GROUP ? -pid : pid, number) == 0)
        reply_ok(connection);
    else
        reply_errno(connection, "cannot signal the process");
}

void serve_tether(Connection *connection, Frame *request)
{
    auto_free char *id = strdup(process_selector_get(request).id);
    request->is_bad |= !id;
    if (!request_is_sound(connection, request))
        return;
    reply_ok(connection);
    while (connection_receive(connection, &(Frame){0}))
        continue;
    SCOPE_TABLE_LOCK;
    const Process *process = table_find((ProcessSelector){id});
    if (process && process_is_running(process))
        kill(-process->child.pid, SIGHUP);
}

void serve_resize(Connection *connection, Frame *request)
{
    ProcessSelector selector = process_selector_get(request);
    struct winsize size = {.ws_col = (uint16_t)frame_get_u32(request)};
    size.ws_row = (uint16_t)frame_get_u32(request);
    SCOPE_TABLE_LOCK;
    const Process *process = find_running(connection, request, selector);
    if (!process)
        return;
    if (process->flags & SPAWN_TERMINAL && ioctl(process->child.input, TIOCSWINSZ, &size) == 0)
        reply_ok(connection);
    else
        reply_error(connection, ENOTTY, "the process has no terminal");
}

static void put_process(FrameWriter *writer, const Process *process)
{
    frame_begin(writer, REPLY_PROCESS);
    frame_put_u32(writer, (uint32_t)process->child.pid);
    frame_put_u64(writer, (uint64_t)process->started_at);
    process_exit_put(writer, &process->exit);
    frame_put_rest(writer, process->spec.data + FRAME_HEADER_SIZE,
                   process->spec.size - FRAME_HEADER_SIZE);
}

void serve_process(Connection *connection, Frame *request)
{
    ProcessSelector selector = process_selector_get(request);
    SCOPE_TABLE_LOCK;
    const Process *process = find_process(connection, request, selector);
    if (process)
        put_process(&connection->output, process);
}

/* Puts about a chunk's worth. False after the last. */
static bool put_some_processes(FrameWriter *writer, uint64_t *position, bool with_ended)
{
    SCOPE_TABLE_LOCK;
    while (writer->size < CHUNK_SIZE_MAX) {
        const Process *process = table_next(position);
        if (!process)
            return false;
        if (with_ended || !process_has_ended(process))
            put_process(writer, process);
    }
    return true;
}

void serve_processes(Connection *connection, Frame *request)
{
    bool with_ended = frame_get_u32(request);
    if (!request_is_sound(connection, request))
        return;
    for (uint64_t position = 0; put_some_processes(&connection->output, &position, with_ended);)
        if (!connection_flush(connection))
            return;
    reply_ok(connection);
}

void serve_activity(Connection *connection, Frame *request)
{
    (void)request;
    uint32_t running = 0;
    int64_t last_end = 0;
    SCOPE_TABLE_LOCK;
    table_activity(&running, &last_end);
    FrameWriter *reply = reply_ok(connection);
    frame_put_u32(reply, running);
    frame_put_u64(reply, (uint64_t)last_end);
}
