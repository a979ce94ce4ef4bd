#include "api/native/process_input.h"

#include "api/native/command_request.h"
#include "api/native/process_events.h"
#include "base/base64.h"
#include "base/cleanup.h"

#include <sys/eventfd.h>

/* To close with the client's frames unread would reset the connection, and lose it the last events.
 */
#define LINGER_TIME SECONDS(30)

struct ProcessInput {
    WebSocket *socket;
    Stream *client;
    const char *sandbox_id;
    ProcessSelector process;
    bool has_stdin, has_terminal;
    AgentCall *stdin_call; /* opened at the first input */
    bool is_stdin_closed;
    GThread *thread;

    /* Three eventfds, which stay set. `failure` is good once `failed` is. */
    int failed, stopped, finished;
    GError *failure;
};

#define fail_frame(error, code, ...)                                                               \
    (error_set(error, ERROR_INVALID, __VA_ARGS__), error_add_detail(error, "reason", code), false)

static bool is_set(int event)
{
    return deadline_wait_fd(0, event, POLLIN) > 0;
}

/* The process may end or close its input at any time, and that must not cost the client the output
 * that is still on its way. */
static bool excuse(GError *cause, GError **error)
{
    if (error_is(cause, ERROR_NOT_FOUND) || g_strcmp0(error_detail(cause, "errno"), "EPIPE") == 0)
        return true;
    g_propagate_error(error, g_error_copy(cause));
    return false;
}

/* NULL `bytes` ends the input. */
static bool write_stdin(ProcessInput *input, const void *bytes, size_t size, GError **error)
{
    if (input->is_stdin_closed)
        return true;
    g_autoptr(GError) cause = NULL;
    if (!input->stdin_call)
        input->stdin_call = process_open_input(input->sandbox_id, input->process, &cause);
    AgentWait wait = {DEADLINE_NEVER, {{input->stopped, POLLIN}}};
    if (input->stdin_call &&
        (bytes ? process_write_input(input->stdin_call, bytes, size, &wait, &cause)
               : process_end_input(input->stdin_call, &wait, &cause)))
        return true;
    input->is_stdin_closed = true;
    return excuse(cause, error);
}

static bool handle_input(ProcessInput *input, const json_t *frame, GError **error)
{
    if (!input->has_stdin)
        return fail_frame(error, "input_not_supported",
                          "the command was not started with `stdin` over a WebSocket");
    const char *text = NULL;
    if (!json_read_string(frame, "data_base64", JSON_REQUIRED, &text, error))
        return false;
    g_autoptr(GBytes) bytes = base64_decode(text, error);
    return bytes &&
           (g_bytes_get_size(bytes) == 0 ||
            write_stdin(input, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), error));
}

static bool handle_close_stdin(ProcessInput *input, const json_t *frame, GError **error)
{
    (void)frame;
    return !input->has_stdin || write_stdin(input, NULL, 0, error);
}

static bool handle_signal(ProcessInput *input, const json_t *frame, GError **error)
{
    int64_t signal = 0;
    g_autoptr(GError) cause = NULL;
    return json_read_int(frame, "signal", JSON_REQUIRED, 1, PROCESS_SIGNAL_MAX, &signal, error) &&
           (process_signal(input->sandbox_id, input->process, (int)signal, SIGNAL_GROUP, &cause) ||
            excuse(cause, error));
}

static bool handle_resize(ProcessInput *input, const json_t *frame, GError **error)
{
    if (!input->has_terminal)
        return fail_frame(error, "resize_not_supported", "the process has no terminal");
    int64_t columns = 0;
    int64_t rows = 0;
    g_autoptr(GError) cause = NULL;
    if (!terminal_size_read(frame, &columns, &rows, &cause))
        return fail_frame(error, "invalid_resize", "%s", cause->message);
    return process_resize(input->sandbox_id, input->process, columns, rows, &cause) ||
           excuse(cause, error);
}

static bool handle_close(ProcessInput *input, const json_t *frame, GError **error)
{
    (void)input, (void)frame;
    return fail(error, ERROR_CLOSED, "the client has closed the stream");
}

static bool handle_attach(ProcessInput *input, const json_t *frame, GError **error)
{
    (void)input, (void)frame;
    return fail_frame(error, "already_attached", "this socket is attached already");
}

typedef struct {
    const char *type;
    bool (*handle)(ProcessInput *input, const json_t *frame, GError **error); /* may be NULL */
    const char *receipt; /* the event that repeats its `seq`, if it has one */
} FrameKind;

static const FrameKind frame_kinds[] = {
    {"input", handle_input, "input_accepted"},
    {"close_stdin", handle_close_stdin, "control_accepted"},
    {"signal", handle_signal, "control_accepted"},
    {"heartbeat", NULL, "control_accepted"},
    {"resize", handle_resize},
    {"close", handle_close},
    {"attach", handle_attach},
};

static bool handle_known(ProcessInput *input, const FrameKind *kind, const json_t *frame,
                         GError **error)
{
    int64_t seq = 0;
    if ((kind->receipt && !json_read_int(frame, "seq", JSON_REQUIRED, 0, INT64_MAX, &seq, error)) ||
        (kind->handle && !kind->handle(input, frame, error)))
        return false;
    if (!kind->receipt || is_set(input->stopped))
        return true;
    auto_json json_t *receipt =
        json_pack("{s:s, s:I}", "type", kind->receipt, "seq", (json_int_t)seq);
    return websocket_send_json(input->socket, receipt, DEADLINE_NEVER, error);
}

static bool handle_message(ProcessInput *input, GBytes *message, WebSocketKind kind, GError **error)
{
    if (kind != WEBSOCKET_TEXT)
        return fail_frame(error, "binary_client_frames_not_supported", "frames must be JSON text");
    auto_json json_t *frame =
        json_parse_untrusted(g_bytes_get_data(message, NULL), g_bytes_get_size(message), error);
    if (!frame)
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(frame_kinds); i++)
        if (g_strcmp0(json_get_string(frame, "type"), frame_kinds[i].type) == 0)
            return handle_known(input, &frame_kinds[i], frame, error);
    return fail(error, ERROR_INVALID,
                "a frame's `type` is input, close_stdin, signal, resize, heartbeat or close");
}

/* Takes `cause`. Only the first counts. */
static void note_failure(ProcessInput *input, GError *cause)
{
    if (g_atomic_pointer_get(&input->failure)) {
        g_error_free(cause);
        return;
    }
    if ((error_is(cause, ERROR_INVALID) || error_is(cause, ERROR_SHAPE)) &&
        !error_detail(cause, "reason"))
        error_add_detail(&cause, "reason", "attach_frame_invalid");
    g_atomic_pointer_set(&input->failure, cause);
    eventfd_write(input->failed, 1);
}

static void *run_thread(void *data)
{
    ProcessInput *input = data;
    for (bool is_open = true; is_open;) {
        GError *cause = NULL;
        WebSocketKind kind = WEBSOCKET_TEXT;
        g_autoptr(GBytes) message = websocket_receive(input->socket, &kind, DEADLINE_NEVER, &cause);
        is_open = message != NULL;
        if (message && !g_atomic_pointer_get(&input->failure) && !is_set(input->stopped))
            handle_message(input, message, kind, &cause);
        if (cause)
            note_failure(input, cause);
    }
    eventfd_write(input->finished, 1);
    return NULL;
}

static void process_input_free(ProcessInput *input)
{
    agent_close(input->stdin_call);
    fd_clear(&input->failed);
    fd_clear(&input->stopped);
    fd_clear(&input->finished);
    g_clear_error(&input->failure);
    g_free(input);
}

ProcessInput *process_input_start(const Attachment *attachment, const ProcessStream *stream,
                                  GError **error)
{
    ProcessInput *input = g_new(ProcessInput, 1);
    *input = (ProcessInput){
        .socket = attachment->socket,
        .client = attachment->call->http->stream,
        .sandbox_id = attachment->session->sandbox_id,
        .process = {session_process_id(attachment->session)},
        .has_stdin = stream->has_stdin,
        .has_terminal = stream->has_terminal,
        .failed = eventfd(0, EFD_CLOEXEC),
        .stopped = eventfd(0, EFD_CLOEXEC),
        .finished = eventfd(0, EFD_CLOEXEC),
    };
    if (input->failed >= 0 && input->stopped >= 0 && input->finished >= 0)
        input->thread = g_thread_try_new("input", run_thread, input, NULL);
    if (input->thread)
        return input;
    error_set(error, ERROR_CAPACITY, "the server has too many streams open");
    process_input_free(input);
    return NULL;
}

struct pollfd process_input_watch(const ProcessInput *input)
{
    return (struct pollfd){input->failed, POLLIN};
}

bool process_input_check(ProcessInput *input, GError **error)
{
    const GError *failure = g_atomic_pointer_get(&input->failure);
    if (failure)
        g_propagate_error(error, g_error_copy(failure));
    return !failure;
}

void process_input_stop(ProcessInput *input)
{
    eventfd_write(input->stopped, 1);
}

void process_input_finish(ProcessInput *input)
{
    deadline_wait_fd(deadline_in(LINGER_TIME), input->finished, POLLIN);
    stream_abort(input->client);
    g_thread_join(input->thread);
    process_input_free(input);
}
