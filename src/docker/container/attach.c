/* The main process's streams: attach, logs and resize. */
#include "base/cleanup.h"
#include "docker/container/guest.h"
#include "docker/hijack.h"
#include "docker/routes.h"

typedef struct {
    Container *container;
    Hijack hijack;
    bool wants[CHANNEL_STDERR + 1];

    /* For logs, which come a line to a frame. */
    bool has_lines, has_times;
    int64_t since, until;
    int64_t lines_to_skip;
    bool is_in_line[CHANNEL_STDERR + 1], is_skipping[CHANNEL_STDERR + 1];
} Viewer;

static Viewer viewer_for(const DockerCall *call, Container *container)
{
    return (Viewer){container,
                    {call->http, container->spec->config.has_terminal},
                    {false, docker_query_flag(call, "stdout"), docker_query_flag(call, "stderr")},
                    .until = INT64_MAX};
}

static bool wants_chunk(const Viewer *viewer, const Chunk *chunk)
{
    return viewer->wants[chunk->channel] && chunk->time >= viewer->since &&
           chunk->time <= viewer->until;
}

/* With its line break, if it has one. */
static size_t line_length(const char *bytes, size_t size)
{
    const char *end = memchr(bytes, '\n', size);
    return end ? (size_t)(end - bytes) + 1 : size;
}

static bool show_line(Viewer *viewer, const Chunk *chunk, const char *bytes, size_t size)
{
    Channel channel = chunk->channel;
    bool is_start = !viewer->is_in_line[channel];
    viewer->is_in_line[channel] = bytes[size - 1] != '\n';
    if (is_start)
        viewer->is_skipping[channel] = viewer->lines_to_skip-- > 0;
    if (viewer->is_skipping[channel])
        return true;
    g_autoptr(GString) line = g_string_new(NULL);
    if (is_start && viewer->has_times) {
        /* Docker's have nine decimals. */
        g_autofree char *time = clock_format(chunk->time);
        g_string_append_printf(line, "%.*s000Z ", (int)strlen(time) - 1, time);
    }
    g_string_append_len(line, bytes, (gssize)size);
    return hijack_write(&viewer->hijack, channel, line->str, line->len);
}

static bool show(Viewer *viewer, const Chunk *chunk)
{
    size_t size = 0;
    const char *bytes = g_bytes_get_data(chunk->bytes, &size);
    if (!wants_chunk(viewer, chunk))
        return true;
    if (!viewer->has_lines)
        return hijack_write(&viewer->hijack, chunk->channel, bytes, size);
    for (size_t length; size > 0; bytes += length, size -= length) {
        length = line_length(bytes, size);
        if (!show_line(viewer, chunk, bytes, length))
            return false;
    }
    return true;
}

/* It shows them to a copy of the viewer that skips them all. */
static int64_t count_lines(Viewer viewer, const GPtrArray *chunks)
{
    viewer.lines_to_skip = INT64_MAX;
    for (guint i = 0; i < chunks->len; i++)
        show(&viewer, chunks->pdata[i]);
    return INT64_MAX - viewer.lines_to_skip;
}

/* `tail` is negative for all. */
static bool show_kept(Viewer *viewer, BacklogReader *reader, int64_t tail)
{
    g_autoptr(GPtrArray) chunks = backlog_reader_rest(reader);
    if (tail >= 0)
        viewer->lines_to_skip = count_lines(*viewer, chunks) - tail;
    for (guint i = 0; i < chunks->len; i++)
        if (!show(viewer, chunks->pdata[i]))
            return false;
    return true;
}

/* Until the next exit after `first`. All output has been added by the time that it shows. */
static void show_live(Viewer *viewer, BacklogReader *reader, Waiter *waiter,
                      const ContainerState *first)
{
    Deadline end =
        viewer->until < INT64_MAX ? deadline_in(viewer->until - clock_now()) : DEADLINE_NEVER;
    for (bool is_over = false; !is_over;) {
        g_auto(ContainerState) now = container_state(viewer->container);
        is_over = now.exit_count != first->exit_count || now.status == CONTAINER_REMOVED;
        g_autoptr(GPtrArray) chunks = backlog_reader_rest(reader);
        for (guint i = 0; i < chunks->len; i++)
            if (!show(viewer, chunks->pdata[i]))
                return;
        is_over = is_over || !waiter_wait(waiter, viewer->hijack.http, end);
    }
}

/* An adapter that started after a container had exited has not seen its output. */
static void complete_backlog(Client *client, Container *container)
{
    g_auto(ContainerState) state = container_state(container);
    if (container_state_is_up(&state))
        return;
    SCOPE_LOCK(&container->transition);
    if (container->state.status == CONTAINER_EXITED)
        guest_fetch_output(client, container);
}

static bool get_logs(DockerCall *call, GError **error)
{
    g_autoptr(Container) container = container_find(call->name, error);
    g_autoptr(Waiter) waiter = container ? waiter_new(&container->changes, error) : NULL;
    if (!waiter)
        return false;
    Viewer viewer = viewer_for(call, container);
    viewer.has_lines = true;
    viewer.has_times = docker_query_flag(call, "timestamps");
    int64_t tail = -1;
    docker_query_int(call, "tail", &tail, NULL); /* all else means all */
    if (!viewer.wants[CHANNEL_STDOUT] && !viewer.wants[CHANNEL_STDERR])
        return fail(error, ERROR_INVALID, "Bad parameters: you must choose at least one stream");
    if (!docker_query_time(call, "since", &viewer.since, error) ||
        !docker_query_time(call, "until", &viewer.until, error))
        return false;
    viewer.until = viewer.until ? viewer.until : INT64_MAX;
    complete_backlog(call->client, container);
    g_auto(ContainerState) first = container_state(container);
    g_autoptr(BacklogReader) reader = backlog_reader_new(container->backlog, BACKLOG_FROM_START);
    if (!hijack_begin(&viewer.hijack, error))
        return false;
    if (show_kept(&viewer, reader, tail) && docker_query_flag(call, "follow") &&
        container_state_is_up(&first))
        show_live(&viewer, reader, waiter, &first);
    hijack_end(&viewer.hijack);
    return true;
}

static void *carry_input(void *data)
{
    const Viewer *viewer = data;
    Container *container = viewer->container;
    g_autoptr(Waiter) waiter = waiter_new(&container->changes, NULL);
    g_autoptr(RemoteProcess) process = NULL;
    while (waiter && !(process = container_process(container)))
        if (!waiter_wait(waiter, viewer->hijack.http, DEADLINE_NEVER))
            return NULL;
    if (!process)
        return NULL;
    hijack_carry_input(&viewer->hijack, process);
    /* A terminal's client may only have detached. */
    if (container->spec->config.closes_stdin && !container->spec->config.has_terminal)
        remote_process_close_input(process);
    return NULL;
}

static bool attach(DockerCall *call, GError **error)
{
    g_autoptr(Container) container = container_find(call->name, error);
    g_autoptr(Waiter) waiter = container ? waiter_new(&container->changes, error) : NULL;
    if (!waiter)
        return false;
    complete_backlog(call->client, container);
    g_auto(ContainerState) first = container_state(container);
    if (first.status == CONTAINER_PAUSED)
        return container_check_running(container, error);
    bool is_live = docker_query_flag(call, "stream");
    Viewer viewer = viewer_for(call, container);
    g_autofree char *keys = docker_query(call, "detachKeys");
    if (container->spec->config.has_terminal &&
        !detach_keys_parse(keys, &viewer.hijack.detach_keys, error))
        return false;
    g_autoptr(BacklogReader) reader = backlog_reader_new(
        container->backlog,
        BACKLOG_LOSSLESS | (docker_query_flag(call, "logs") ? BACKLOG_FROM_START : 0));
    bool has_input =
        is_live && docker_query_flag(call, "stdin") && container->spec->config.has_stdin;
    if (!hijack_begin(&viewer.hijack, error) ||
        (has_input && !hijack_start_input(&viewer.hijack, carry_input, &viewer, error)))
        return false;
    container_event(container, "attach", NULL);
    if (show_kept(&viewer, reader, -1) && is_live)
        show_live(&viewer, reader, waiter, &first);
    /* Before the wait for the input's thread, which may wait for the process in turn. */
    g_clear_pointer(&reader, backlog_reader_free);
    hijack_end(&viewer.hijack);
    return true;
}

static bool resize(DockerCall *call, GError **error)
{
    g_autoptr(Container) container = container_find(call->name, error);
    if (!container || !container_check_running(container, error))
        return false;
    g_autoptr(RemoteProcess) process =
        container->spec->config.has_terminal ? container_process(container) : NULL;
    return hijack_resize(call, process, error);
}

const DockerRoute docker_attach_routes[] = {
    {"GET", "/containers/*/logs", get_logs},
    {"POST", "/containers/*/attach", attach, DOCKER_JSON},
    {"POST", "/containers/*/resize", resize},
    {0},
};
