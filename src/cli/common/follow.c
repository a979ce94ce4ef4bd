#include "cli/common/follow.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/tool.h"
#include "cli/common/interrupt.h"
#include "cli/common/output.h"
#include "cli/common/terminal.h"
#include "client/attach_socket.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define PATIENCE SECONDS(60)
#define RETRY_PAUSE MILLISECONDS(250)
#define WAKE_POLL_PERIOD SECONDS(1)
/* A connection that lasted this long was a good one, even if it carried nothing. */
#define HEALTHY_DURATION SECONDS(5)

void follow_done(Follow *follow)
{
    json_decref(follow->handle);
    g_free(follow->last_event_id);
    g_clear_error(&follow->failure);
}

static bool take_handle(Follow *follow, json_t *handle, GError **error)
{
    const json_t *attach = json_object_get(handle, "attach");
    if (!json_get_string(handle, "process_id") || !json_get_string(attach, "token") ||
        !json_get_string(handle, "session_id"))
        return fail(error, ERROR_PROTOCOL, "the server gave no way to attach");
    json_decref(follow->handle);
    follow->handle = json_incref(handle);
    follow->process_id = json_get_string(handle, "process_id");
    return true;
}

/* A reader that has left, as in `space exec ... | head`, ends the process as it would locally. */
static bool write_output(Follow *follow, int fd, const json_t *event, GError **error)
{
    const char *text = json_get_string(event, "data_base64");
    gsize size = 0;
    g_autofree guchar *bytes = g_base64_decode(text ? text : "", &size);
    for (gsize done = 0; done < size;) {
        ssize_t count = write(fd, bytes + done, size - done);
        if (count >= 0) {
            done += (gsize)count;
        } else if (errno == EAGAIN || errno == EINTR) {
            deadline_wait_fd(DEADLINE_NEVER, fd, POLLOUT);
        } else {
            follow->has_exited = errno == EPIPE;
            follow->exit_status = 128 + SIGPIPE;
            error_set_errno(error, "cannot write the output");
            g_autoptr(Client) other = client_copy(follow->client);
            interrupt_signal_process(other, SIGPIPE);
            return false;
        }
    }
    return true;
}

static void take_exit(Follow *follow, const json_t *event)
{
    int64_t code = json_get_int(event, "exit_code");
    follow->has_exited = true;
    follow->exit_status = code >= 0 && code <= 255 ? (int)code : 255;
    if (json_get_bool(event, "oom_killed"))
        output_note("the sandbox ran out of memory and killed a process; see --memory");
    if (g_strcmp0(json_get_string(event, "status"), "timed_out") == 0)
        output_note("the command timed out");
}

static void take_failure(Follow *follow, const json_t *event)
{
    g_autofree char *text = json_format(event);
    g_clear_error(&follow->failure);
    client_fail_response(json_get_bool(event, "retryable") ? 503 : 400, text, strlen(text),
                         &follow->failure);
}

/* `id` may be NULL. */
static bool follow_take_event(Follow *follow, const json_t *event, const char *id, GError **error)
{
    const char *type = json_get_string(event, "type");
    if (!type)
        return fail(error, ERROR_PROTOCOL, "the server sent a malformed event");
    if (id) {
        g_free(follow->last_event_id);
        follow->last_event_id = g_strdup(id);
        follow->has_advanced = true;
    }
    if (g_str_equal(type, "stdout"))
        return write_output(follow, STDOUT_FILENO, event, error);
    if (g_str_equal(type, "stderr"))
        return write_output(follow, STDERR_FILENO, event, error);
    if (g_str_equal(type, "command"))
        return take_handle(follow, json_object_get(event, "command"), error);
    if (g_str_equal(type, "process_started")) {
        follow->has_started = true;
        if (!follow->only_watches)
            interrupt_set_process(follow->sandbox_id, follow->process_id);
    } else if (g_str_equal(type, "process_exited")) {
        take_exit(follow, event);
    } else if (g_str_equal(type, "resync_required")) {
        output_note("some output is no longer kept");
    } else if (g_str_equal(type, "error")) {
        take_failure(follow, event);
    }
    return true;
}

/* ---- Over a WebSocket, which has a way in as well. */

/* Input on its way must fit the sockets' buffers: a send that blocked would stop us from reading
 * the output that the process has to be rid of before it reads again. */
#define INPUT_SIZE 24576
#define MAX_UNACCEPTED 4
#define SEND_TIMEOUT SECONDS(60)

/* Ctrl-P then Ctrl-Q detaches. A Ctrl-P that nothing follows is sent after a moment. */
#define CONTROL(letter) ((letter) & 0x1f)
#define DETACH_WAIT_MS 700

typedef struct {
    Follow *follow;
    WebSocket *socket;
    json_int_t sent, accepted; /* sequence numbers */
    bool holds_control_p;
} Link;

/* Takes `frame`. A failure shows when we next receive, after what the server had to say. */
static void send_frame(const Link *link, json_t *frame)
{
    websocket_send_json(link->socket, frame, deadline_in(SEND_TIMEOUT), NULL);
    json_decref(frame);
}

static void send_size(const Link *link)
{
    json_t *frame = terminal_size();
    json_object_set_new(frame, "type", json_string("resize"));
    send_frame(link, frame);
}

static void send_input(Link *link, const guchar *bytes, size_t size)
{
    g_autofree char *text = g_base64_encode(bytes, size);
    send_frame(link,
               json_pack("{ss,sI,ss}", "type", "input", "seq", ++link->sent, "data_base64", text));
}

static void release_control_p(Link *link)
{
    if (link->holds_control_p)
        send_input(link, (guchar[]){CONTROL('P')}, 1);
    link->holds_control_p = false;
}

static void take_keys(Link *link, const guchar *keys, size_t size)
{
    if ((link->holds_control_p && keys[0] == CONTROL('Q')) ||
        memmem(keys, size, (guchar[]){CONTROL('P'), CONTROL('Q')}, 2)) {
        link->follow->is_detached = true;
        return;
    }
    release_control_p(link);
    link->holds_control_p = size == 1 && keys[0] == CONTROL('P');
    if (!link->holds_control_p)
        send_input(link, keys, size);
}

static bool read_input(Link *link, GError **error)
{
    guchar bytes[INPUT_SIZE];
    ssize_t count = read(STDIN_FILENO, bytes, sizeof bytes);
    if (count < 0 && errno != EIO) /* which is how a terminal hangs up */
        return errno == EAGAIN || errno == EINTR || fail_errno(error, "cannot read the input");
    if (count <= 0) {
        link->follow->is_input_closed = true;
        send_frame(link, json_pack("{ss,sI}", "type", "close_stdin", "seq", link->sent + 1));
    } else if (terminal_is_raw()) {
        take_keys(link, bytes, (size_t)count);
    } else {
        send_input(link, bytes, (size_t)count);
    }
    return true;
}

static bool take_frame(Link *link, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(GBytes) message = websocket_receive(link->socket, NULL, 0, &cause);
    if (!message)
        return error_is(cause, ERROR_TIMEOUT) || fail(error, ERROR_CLOSED, "%s", cause->message);
    auto_json json_t *event =
        json_parse(g_bytes_get_data(message, NULL), g_bytes_get_size(message), error);
    if (g_strcmp0(json_get_string(event, "type"), "input_accepted") == 0)
        link->accepted = json_get_int(event, "seq");
    if (g_strcmp0(json_get_string(event, "type"), "process_started") == 0 &&
        link->follow->has_terminal)
        send_size(link);
    const json_t *number = json_object_get(event, "id");
    g_autofree char *id = number ? json_format(number) : NULL;
    return event && follow_take_event(link->follow, event, id, error);
}

static bool take_turn(Link *link, int socket_fd, int resize_fd, GError **error)
{
    const Follow *follow = link->follow;
    bool wants_input = follow->has_input && follow->has_started && !follow->is_input_closed &&
                       link->sent - link->accepted < MAX_UNACCEPTED;
    struct pollfd watched[] = {
        {socket_fd, POLLIN}, {wants_input ? STDIN_FILENO : -1, POLLIN}, {resize_fd, POLLIN}};
    bool has_pending = websocket_has_pending(link->socket);
    int patience = link->holds_control_p ? DETACH_WAIT_MS : -1;
    if (poll(watched, G_N_ELEMENTS(watched), has_pending ? 0 : patience) == 0 && !has_pending)
        release_control_p(link);
    struct signalfd_siginfo change;
    if (watched[2].revents && read(resize_fd, &change, sizeof change) > 0)
        send_size(link);
    if (has_pending || watched[0].revents)
        if (!take_frame(link, error))
            return false;
    return !watched[1].revents || read_input(link, error);
}

static bool follow_interactively(Follow *follow, GError **error)
{
    g_auto(AttachSocket) attached = {0};
    g_autofree char *query =
        follow->last_event_id ? client_path("?last_event_id=%s", follow->last_event_id) : NULL;
    if (!attach_socket_open(follow->client, json_get_string(follow->handle, "session_id"),
                            json_get_string(json_object_get(follow->handle, "attach"), "token"),
                            query, &attached, error))
        return false;
    auto_fd int resize_fd = follow->has_terminal ? terminal_watch_size() : -1;
    Link link = {follow, attached.socket};
    follow->is_input_closed = false; /* so that the end is read, and sent, again */
    bool is_good = true;
    while (is_good && !follow->has_exited && !follow->is_detached)
        is_good = take_turn(&link, stream_fd(attached.stream), resize_fd, error);
    if (is_good || link.sent == link.accepted || terminal_is_raw() ||
        (follow->failure && !client_error_is_passing(follow->failure)))
        return is_good;
    /* Going on could drop a piece of the input or repeat it, and nobody would see. */
    g_clear_error(&follow->failure);
    return fail(&follow->failure, ERROR_PRECONDITION,
                "the connection broke while input was on its way; the process may lack some");
}

/* ---- Over server-sent events. */

static bool on_event(G_GNUC_UNUSED const char *type, const char *id, const char *data, void *follow,
                     GError **error)
{
    auto_json json_t *event = json_parse(data, strlen(data), error);
    return event && follow_take_event(follow, event, id, error);
}

static bool read_events(Follow *follow, ClientRequest request, GError **error)
{
    g_autofree char *position =
        follow->last_event_id ? client_path("Last-Event-ID: %s", follow->last_event_id) : NULL;
    request.headers = ARGV(position);
    return client_read_events(follow->client, request, on_event, follow, error);
}

static bool follow_events(Follow *follow, GError **error)
{
    const json_t *attach = json_object_get(follow->handle, "attach");
    g_autofree char *url =
        g_strdup_printf("/v1/sessions/%s/events%s", json_get_string(follow->handle, "session_id"),
                        follow->stops_at_present ? "?follow=false" : "");
    return read_events(
        follow, (ClientRequest){"GET", url, .token = json_get_string(attach, "token")}, error);
}

/* ---- Connecting, and connecting again. */

/* Until the process has started, the create is repeated under one key, so it cannot run twice. */
static bool connect_once(Follow *follow, const char *key, GError **error)
{
    bool is_interactive = follow->has_input || follow->has_terminal;
    bool creates = follow->command && !follow->has_started;
    g_autofree char *path = creates ? client_path("/v1/sandboxes/%s/commands", follow->sandbox_id)
                                    : client_path("/v1/sandboxes/%s/processes/%s:attach",
                                                  follow->sandbox_id, follow->process_id);
    ClientRequest request = {"POST", path, creates ? follow->command : NULL,
                             .key = creates ? key : NULL};
    if (creates && !is_interactive)
        return read_events(follow, request, error);
    auto_json json_t *handle = client_send(follow->client, &request, error);
    if (!handle || !take_handle(follow, handle, error))
        return false;
    return is_interactive ? follow_interactively(follow, error) : follow_events(follow, error);
}

/* Attaching would wake a sandbox that somebody has just suspended. So this waits for a wake, or
 * for a key on the terminal. False if there was no need to. */
static bool wait_while_asleep(const Follow *follow)
{
    bool hears_keys = follow->has_terminal && follow->has_input && isatty(STDIN_FILENO);
    for (bool has_told = false;; has_told = true) {
        auto_json json_t *sandbox = client_get_sandbox(follow->client, follow->sandbox_id, NULL);
        const char *state = json_get_string(sandbox, "state");
        if (!state || !g_str_has_prefix(state, "suspend"))
            return has_told;
        if (!has_told)
            output_note(hears_keys ? "the sandbox is suspended; a key wakes it"
                                   : "the sandbox is suspended; waiting for it to wake");
        if (deadline_wait_fd(deadline_in(WAKE_POLL_PERIOD), hears_keys ? STDIN_FILENO : -1, POLLIN))
            return true;
    }
}

/* Why a connection ended with the process still running; NULL if that is as it should be. */
static GError *attempt(Follow *follow, const char *key)
{
    g_autoptr(GError) cause = NULL;
    bool has_ended_well = connect_once(follow, key, &cause);
    if (follow->has_exited || follow->is_detached)
        return NULL;
    if (follow->failure)
        return g_steal_pointer(&follow->failure);
    if (has_ended_well && !follow->stops_at_present)
        error_set(&cause, ERROR_CLOSED, "the stream ended before the process did");
    return g_steal_pointer(&cause);
}

bool follow_process(Follow *follow, GError **error)
{
    g_autofree char *key = random_hex(16);
    for (Deadline deadline = DEADLINE_NEVER;; g_usleep(RETRY_PAUSE)) {
        Deadline healthy = deadline_in(HEALTHY_DURATION);
        follow->has_advanced = false;
        g_autoptr(GError) cause = attempt(follow, key);
        if (!cause)
            return true;
        if (follow->has_advanced || (follow->has_started && deadline_poll_ms(healthy) == 0))
            deadline = DEADLINE_NEVER;
        if (!client_error_is_passing(cause) || !client_has_reached_server(follow->client) ||
            deadline_poll_ms(deadline) == 0) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return false;
        }
        if (wait_while_asleep(follow))
            deadline = DEADLINE_NEVER;
        deadline = MIN(deadline, deadline_in(PATIENCE));
    }
}
