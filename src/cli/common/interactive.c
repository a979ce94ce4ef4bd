#include "cli/common/follow.h"

#include "base/cleanup.h"
#include "cli/common/terminal.h"
#include "client/attach_socket.h"

#include <poll.h>
#include <sys/signalfd.h>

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

bool follow_interactively(Follow *follow, GError **error)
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
