#include "api/native/process_events.h"

#include "api/native/attachment.h"
#include "api/native/command_request.h"
#include "api/query.h"
#include "base/base64.h"
#include "base/cleanup.h"
#include "control/guest/process.h"

#include <openssl/evp.h>
#include <sys/eventfd.h>

/* An event's id is this plus the offset after it, so that a client which sends `seq` in its place
 * is told, and does not silently resume from the wrong byte. */
#define FIRST_EVENT_ID 1000
/* To close with the client's frames unread would reset the connection, and lose it the last events.
 */
#define LINGER_TIME SECONDS(30)

const char *session_process_id(const Session *session)
{
    const char *id = json_get_string(session->target, "process_id");
    return id ? id : session->id;
}

/* ---- Input: what a client sends on the WebSocket of a process. A thread of its own passes it on,
 * so that a process which writes before it reads cannot bring both to a halt. */

typedef struct {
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
} ProcessInput;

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

static ProcessInput *process_input_start(const Attachment *attachment, const ProcessStream *stream,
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

/* Ready once process_input_check would fail. */
static struct pollfd process_input_watch(const ProcessInput *input)
{
    return (struct pollfd){input->failed, POLLIN};
}

/* Fails once the client has closed (ERROR_CLOSED) or has sent something that cannot be done. */
static bool process_input_check(ProcessInput *input, GError **error)
{
    const GError *failure = g_atomic_pointer_get(&input->failure);
    if (failure)
        g_propagate_error(error, g_error_copy(failure));
    return !failure;
}

/* From now on the client's frames are thrown away. */
static void process_input_stop(ProcessInput *input)
{
    eventfd_write(input->stopped, 1);
}

/* Call it after closing the socket. Waits for the client to close too, and frees all. */
static void process_input_finish(ProcessInput *input)
{
    deadline_wait_fd(deadline_in(LINGER_TIME), input->finished, POLLIN);
    stream_abort(input->client);
    g_thread_join(input->thread);
    process_input_free(input);
}

/* ---- Events. */

typedef struct {
    Attachment *attachment;
    ProcessStream *stream;
    bool is_truncated;
    GString *text; /* of the last output event, kept for its memory */
} Relay;

const char *process_ending_name(ProcessEnding ending)
{
    static const char *const names[] = {
        [ENDING_NONE] = "unknown",
        [ENDING_EXITED] = "exited",
        [ENDING_SIGNALED] = "signaled",
        [ENDING_TIMED_OUT] = "timed_out",
    };
    return names[ending];
}

bool process_events_check_startable(const Command *command, GError **error)
{
    return !command->columns ||
           fail_field(error, "pty", "only a WebSocket can start a command that has a terminal");
}

static bool is_usable(int64_t event_id)
{
    return event_id >= FIRST_EVENT_ID && (uint64_t)event_id < 2 * PROCESS_OFFSET_MAX;
}

static uint64_t offset_after(int64_t event_id)
{
    return is_usable(event_id) ? (uint64_t)event_id - FIRST_EVENT_ID : 0;
}

static ProcessStream *start(const Attachment *attachment, const json_t *fields, GError **error)
{
    const Session *session = attachment->session;
    g_auto(CommandRequest) request = {0};
    if (!command_request_read(fields, &request, error) ||
        (!attachment->socket && !process_events_check_startable(&request.command, error)))
        return NULL;
    request.command.id = session->id;
    request.command.client = attachment->call->http->stream;
    request.command.has_stdin &= attachment->socket != NULL;
    /* A shell that was left at its prompt should not keep the sandbox awake. */
    request.command.is_service = session->kind == SESSION_TERMINAL;
    ProcessStream *stream = command_start(session->sandbox_id, &request.command,
                                          offset_after(attachment->last_event_id), error);
    if (!stream && error_detail(*error, "errno"))
        session_set_state(session, "failed");
    return stream;
}

static ProcessStream *open_stream(const Attachment *attachment, GError **error)
{
    bool follows = true;
    if (!api_query_bool(attachment->call, "follow", &follows, error))
        return NULL;
    const Session *session = attachment->session;
    auto_json json_t *fields = session_secret(session, error);
    if (!fields)
        return NULL;
    if (!json_is_null(fields))
        return start(attachment, fields, error);
    return process_attach(session->sandbox_id, (ProcessSelector){session_process_id(session)},
                          offset_after(attachment->last_event_id), follows ? 0 : ATTACH_NO_FOLLOW,
                          error);
}

static bool send_resync(const Relay *relay, const char *reason, GError **error)
{
    return attachment_send(relay->attachment,
                           json_pack("{s:s, s:s}", "type", "resync_required", "reason", reason),
                           FIRST_EVENT_ID + (int64_t)relay->stream->offset, error);
}

static bool send_opening(Relay *relay, GError **error)
{
    Attachment *attachment = relay->attachment;
    if (!attachment_begin(attachment, error) ||
        !attachment_send(attachment,
                         json_pack("{s:s, s:s, s:I}", "type", "process_started", "process_id",
                                   session_process_id(attachment->session), "pid",
                                   (json_int_t)relay->stream->pid),
                         NO_EVENT_ID, error))
        return false;

    int64_t id = attachment->last_event_id;
    uint64_t offset = relay->stream->offset;
    relay->is_truncated = offset > 0 && offset != offset_after(id);
    if (id > 0 && !is_usable(id))
        return send_resync(relay, "cursor_replay_unavailable", error);
    return offset == offset_after(id) || send_resync(relay, "cursor_out_of_window", error);
}

/* Written by hand: all output passes here, and jansson would examine each character of it. */
static bool send_output(const Relay *relay, const ProcessEvent *event, GError **error)
{
    const char *type = event->channel == OUTPUT_STDERR ? "stderr" : "stdout";
    int64_t id = FIRST_EVENT_ID + (int64_t)relay->stream->offset;
    GString *text = relay->text;
    g_string_printf(text, "{\"type\":\"%s\",\"seq\":%" PRIu64, type, event->chunk_number);
    if (relay->attachment->socket)
        g_string_append_printf(text, ",\"id\":%" PRId64, id);
    g_string_append(text, ",\"data_base64\":\"");
    size_t start = text->len;
    g_string_set_size(text, start + (event->size + 2) / 3 * 4);
    EVP_EncodeBlock((unsigned char *)text->str + start, event->bytes, (int)event->size);
    g_string_append(text, "\"}");
    return attachment_send_text(relay->attachment, type, text, id, error);
}

static bool send_exit(const Relay *relay, const ProcessExit *exit, GError **error)
{
    json_t *event = json_pack("{s:s, s:s, s:i, s:s, s:b, s:b}",                             //
                              "type", "process_exited",                                     //
                              "process_id", session_process_id(relay->attachment->session), //
                              "exit_code", exit->code,                                      //
                              "status", process_ending_name(exit->ending),                  //
                              "output_truncated", relay->is_truncated,                      //
                              "oom_killed", exit->was_oom_killed);
    return attachment_send(relay->attachment, event, NO_EVENT_ID, error);
}

static bool relay_events(const Relay *relay, ProcessInput *input, GError **error)
{
    for (bool goes_on = true; goes_on;) {
        AgentWait wait = attachment_wait(relay->attachment);
        if (input)
            wait.watched[AGENT_WATCH_MAX - 1] = process_input_watch(input);
        ProcessEvent event;
        if (!process_next(relay->stream, &wait, &event, error))
            return false;
        if (event.type == PROCESS_CAUGHT_UP)
            return true;
        if (event.type == PROCESS_EXITED)
            return send_exit(relay, &event.exit, error);
        goes_on = event.type == PROCESS_OUTPUT
                      ? send_output(relay, &event, error)
                      : (!input || process_input_check(input, error)) &&
                            attachment_tend(relay->attachment, &wait, error);
    }
    return false;
}

bool process_events_serve(Attachment *attachment, GError **error)
{
    g_autoptr(ProcessStream) stream = open_stream(attachment, error);
    g_autoptr(GString) text = g_string_new(NULL);
    Relay relay = {attachment, stream, .text = text};
    if (!stream || !send_opening(&relay, error))
        return false;
    if (!attachment->socket)
        return relay_events(&relay, NULL, error);

    ProcessInput *input = process_input_start(attachment, stream, error);
    if (!input)
        return false;
    bool relayed = relay_events(&relay, input, error);
    g_clear_pointer(&stream, process_stream_free);
    process_input_stop(input);
    attachment_close(attachment, *error);
    process_input_finish(input);
    return relayed;
}
