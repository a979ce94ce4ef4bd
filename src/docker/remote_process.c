#include "docker/remote_process.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "client/attach_socket.h"

/* Input on its way must fit the sockets' buffers: a send that blocked would stop us from reading
 * the output that the process has to be rid of before it reads again. */
#define MAX_UNACCEPTED 4
#define PATIENCE MINUTES(1)
#define RETRY_PAUSE MILLISECONDS(250)
#define WAKE_POLL_PERIOD SECONDS(1)

struct RemoteProcess {
    GMutex lock; /* for all of this; it is held while a frame is sent */
    GCond changed;
    WebSocket *socket; /* while there is a connection to the running process */
    bool is_over;
    int64_t sent, accepted; /* sequence numbers of input */
    bool owes_close;
    int64_t columns, rows;
};

typedef struct {
    RemoteProcess *process;
    Client *client;
    Following *following;
    char *key;        /* of the create, which is repeated until the process has started */
    char *process_id; /* once it is known */
    AttachSocket attached;
    bool has_connected, is_done;
} Link;

RemoteProcess *remote_process_new(void)
{
    RemoteProcess *process = g_atomic_rc_box_new0(RemoteProcess);
    g_mutex_init(&process->lock);
    g_cond_init(&process->changed);
    return process;
}

RemoteProcess *remote_process_ref(RemoteProcess *process)
{
    return process ? g_atomic_rc_box_acquire(process) : NULL;
}

static void clear_process(void *data)
{
    RemoteProcess *process = data;
    g_mutex_clear(&process->lock);
    g_cond_clear(&process->changed);
}

void remote_process_unref(RemoteProcess *process)
{
    if (process)
        g_atomic_rc_box_release_full(process, clear_process);
}

/* ---- The way in. The three send_ functions need the lock. */

/* Takes `frame`. A failure shows to the thread that follows. */
static void send_frame(const RemoteProcess *process, json_t *frame)
{
    if (process->socket)
        websocket_send_json(process->socket, frame, DEADLINE_NEVER, NULL);
    json_decref(frame);
}

static void send_close(const RemoteProcess *process)
{
    send_frame(process, json_pack("{s:s, s:I}", "type", "close_stdin", "seq", process->sent + 1));
}

static void send_size(const RemoteProcess *process)
{
    send_frame(process, json_pack("{s:s, s:I, s:I}", "type", "resize", "cols", process->columns,
                                  "rows", process->rows));
}

void remote_process_write(RemoteProcess *process, const void *bytes, size_t size)
{
    /* Written by hand: all input passes here, and jansson would examine each character of it. */
    g_autofree char *text = g_base64_encode(bytes, size);
    SCOPE_LOCK(&process->lock);
    while (!process->is_over &&
           (!process->socket || process->sent - process->accepted >= MAX_UNACCEPTED))
        g_cond_wait(&process->changed, &process->lock);
    if (process->is_over)
        return;
    g_autofree char *head = g_strdup_printf(
        "{\"type\":\"input\",\"seq\":%" PRId64 ",\"data_base64\":\"", ++process->sent);
    g_autofree char *frame = g_strconcat(head, text, "\"}", NULL);
    websocket_send(process->socket, WEBSOCKET_TEXT, frame, strlen(frame), DEADLINE_NEVER, NULL);
}

void remote_process_close_input(RemoteProcess *process)
{
    SCOPE_LOCK(&process->lock);
    process->owes_close = true;
    send_close(process);
}

void remote_process_resize(RemoteProcess *process, int64_t columns, int64_t rows)
{
    SCOPE_LOCK(&process->lock);
    process->columns = columns;
    process->rows = rows;
    if (columns > 0 && rows > 0)
        send_size(process);
}

static void open_way_in(RemoteProcess *process, WebSocket *socket)
{
    SCOPE_LOCK(&process->lock);
    process->socket = socket;
    if (process->columns > 0 && process->rows > 0)
        send_size(process);
    if (process->owes_close)
        send_close(process);
    g_cond_broadcast(&process->changed);
}

static void note_accepted(RemoteProcess *process, int64_t number)
{
    SCOPE_LOCK(&process->lock);
    process->accepted = number;
    g_cond_broadcast(&process->changed);
}

/* True if all input has reached the process. */
static bool close_way_in(RemoteProcess *process, const AttachSocket *attached)
{
    if (attached->stream)
        stream_abort(attached->stream); /* which frees a writer that holds the lock */
    SCOPE_LOCK(&process->lock);
    process->socket = NULL;
    bool is_whole = process->accepted == process->sent;
    process->accepted = process->sent;
    return is_whole;
}

/* ---- Events. */

static void take_output(const Following *following, Channel channel, const json_t *event)
{
    const char *text = json_get_string(event, "data_base64");
    size_t size = 0;
    g_autofree guchar *bytes = g_base64_decode(text ? text : "", &size);
    following->on_output(channel, bytes, size, following->data);
}

static bool take_event(Link *link, const char *text, size_t size, int64_t id, GError **error)
{
    Following *following = link->following;
    auto_json json_t *event = json_parse(text, size, NULL);
    const char *type = json_get_string(event, "type");
    if (!type)
        return fail(error, ERROR_PROTOCOL, "the server sent a malformed event");
    following->position = MAX(following->position, MAX(id, json_get_int(event, "id")));
    if (g_str_equal(type, "stdout") || g_str_equal(type, "stderr")) {
        take_output(following, g_str_equal(type, "stdout") ? CHANNEL_STDOUT : CHANNEL_STDERR,
                    event);
    } else if (g_str_equal(type, "input_accepted")) {
        note_accepted(link->process, json_get_int(event, "seq"));
    } else if (g_str_equal(type, "process_started")) {
        g_free(link->process_id);
        link->process_id = g_strdup(json_get_string(event, "process_id") ?: "");
        if (following->on_start)
            following->on_start(json_get_int(event, "pid"), following->data);
        following->has_started = link->has_connected = true;
        open_way_in(link->process, link->attached.socket);
    } else if (g_str_equal(type, "process_exited")) {
        following->has_exited = link->is_done = true;
        following->exit_code = json_get_int(event, "exit_code");
        following->is_oom_killed = json_get_bool(event, "oom_killed");
    } else if (g_str_equal(type, "closed")) {
        link->is_done |= following->stops_at_present;
    } else if (g_str_equal(type, "error")) {
        return client_fail_response(409, text, size, error);
    }
    return true;
}

static bool read_socket(Link *link, GError **error)
{
    while (!link->is_done) {
        g_autoptr(GError) cause = NULL;
        g_autoptr(GBytes) message =
            websocket_receive(link->attached.socket, NULL, DEADLINE_NEVER, &cause);
        if (!message)
            return fail(error, ERROR_CLOSED, "lost the connection to the server: %s",
                        cause->message);
        if (!take_event(link, g_bytes_get_data(message, NULL), g_bytes_get_size(message), 0, error))
            return false;
    }
    return true;
}

static bool on_event(G_GNUC_UNUSED const char *type, const char *id, const char *data, void *link,
                     GError **error)
{
    return take_event(link, data, strlen(data), id ? g_ascii_strtoll(id, NULL, 10) : 0, error);
}

static bool read_stream(Link *link, ClientRequest request, GError **error)
{
    g_autoptr(GError) cause = NULL;
    client_read_events(link->client, request, on_event, link, &cause);
    if (link->is_done)
        return true;
    if (!cause)
        return fail(error, ERROR_CLOSED, "the stream ended before the process did");
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

/* ---- Connecting, and connecting again. */

/* Server-sent events come on a connection that is open already, and for a new command they take one
 * request. Only a WebSocket has a way in. */
static bool connect_and_read(Link *link, GError **error)
{
    const Following *following = link->following;
    bool creates = following->command && !following->has_started;
    g_autofree char *path = creates
                                ? client_path("/v1/sandboxes/%s/commands", following->sandbox_id)
                                : client_path("/v1/sandboxes/%s/processes/%s:attach",
                                              following->sandbox_id, link->process_id);
    ClientRequest request = {"POST", path, creates ? following->command : NULL,
                             .key = creates ? link->key : NULL};
    if (creates && !following->is_interactive)
        return read_stream(link, request, error);
    auto_json json_t *handle = client_send(link->client, &request, error);
    const char *session_id = json_get_string(handle, "session_id");
    const char *token = json_get_string(json_object_get(handle, "attach"), "token");
    if (!session_id)
        return handle && fail(error, ERROR_PROTOCOL, "the server named no session");
    g_autoptr(GString) query =
        g_string_new(following->stops_at_present ? "?follow=false" : "?follow=true");
    if (following->position)
        g_string_append_printf(query, "&last_event_id=%" PRId64, following->position);
    if (following->is_interactive)
        return attach_socket_open(link->client, session_id, token, query->str, &link->attached,
                                  error) &&
               read_socket(link, error);
    g_autofree char *events = client_path("/v1/sessions/%s/events", session_id);
    g_string_prepend(query, events);
    return read_stream(link, (ClientRequest){"GET", query->str, .token = token}, error);
}

static bool follow_once(Link *link, GError **error)
{
    static const char loss[] = "the connection to the server broke while input was on its way; "
                               "the process may lack some";
    bool is_done = connect_and_read(link, error);
    g_auto(AttachSocket) attached = link->attached;
    link->attached = (AttachSocket){0};
    if (close_way_in(link->process, &attached) || is_done || !client_error_is_passing(*error))
        return is_done;
    const Following *following = link->following;
    if (!following->is_patient) {
        g_clear_error(error);
        return fail(error, ERROR_PRECONDITION, "%s", loss);
    }
    g_autofree char *line = g_strconcat("space: ", loss, "\n", NULL);
    following->on_output(CHANNEL_STDERR, line, strlen(line), following->data);
    return false;
}

/* Someone has paused or suspended the sandbox, which keeps its processes. */
static bool is_asleep(const GError *error)
{
    const char *state = error_detail(error, "state");
    return state && (g_str_has_prefix(state, "paus") || g_str_has_prefix(state, "suspend") ||
                     g_str_equal(state, "resuming") || g_str_equal(state, "restoring"));
}

static bool follow_to_the_end(Link *link, GError **error)
{
    const Following *following = link->following;
    for (Deadline deadline = DEADLINE_NEVER;;) {
        g_autoptr(GError) cause = NULL;
        link->has_connected = false;
        if (follow_once(link, &cause))
            return true;
        bool sleeps = is_asleep(cause) && !following->stops_at_present &&
                      (following->has_started || following->is_patient);
        if (link->has_connected || sleeps || following->is_patient)
            deadline = DEADLINE_NEVER;
        if (!(sleeps || client_error_is_passing(cause)) || deadline_poll_ms(deadline) == 0) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return false;
        }
        deadline = MIN(deadline, deadline_in(PATIENCE));
        g_usleep(sleeps ? WAKE_POLL_PERIOD : RETRY_PAUSE);
    }
}

bool remote_process_follow(RemoteProcess *process, Client *client, Following *following,
                           GError **error)
{
    g_autofree char *key = random_hex(16);
    Link link = {process, client, following, key, g_strdup(following->process_id)};
    bool is_done = follow_to_the_end(&link, error);
    g_free(link.process_id);
    SCOPE_LOCK(&process->lock);
    process->is_over = true;
    g_cond_broadcast(&process->changed);
    return is_done;
}

int remote_process_explain(GError **error)
{
    g_autoptr(GError) cause = g_steal_pointer(error);
    bool is_missing = g_strcmp0(error_detail(cause, "errno"), "ENOENT") == 0;
    const char *colon = error_detail(cause, "errno") ? strrchr(cause->message, ':') : NULL;
    g_autofree char *reason = g_ascii_strdown(colon ? colon : "", -1);
    bool lacks_program = is_missing && strstr(cause->message, "cannot run");
    error_set(error, colon ? ERROR_INVALID : error_code(cause),
              "unable to start container process: %.*s%s%s",
              (int)(colon ? (size_t)(colon - cause->message) : strlen(cause->message)),
              cause->message, lacks_program ? ": executable file not found in $PATH" : "", reason);
    return is_missing ? 127 : 126;
}

bool remote_process_fail_user(const GError *cause, const char *user, GError **error)
{
    const char *group = strstr(cause->message, "no group") ? strchr(user, ':') : NULL;
    return group ? fail(error, ERROR_INVALID,
                        "unable to find group %s: no matching entries in group file", group + 1)
                 : fail(error, ERROR_INVALID,
                        "unable to find user %.*s: no matching entries in passwd file",
                        (int)strcspn(user, ":"), user);
}
