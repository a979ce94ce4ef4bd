#include "api/native/process_events.h"

#include "api/native/command_request.h"
#include "api/native/process_input.h"
#include "api/query.h"

#include <openssl/evp.h>

/* An event's id is this plus the offset after it, so that a client which sends `seq` in its place
 * is told, and does not silently resume from the wrong byte. */
#define FIRST_EVENT_ID 1000

typedef struct {
    Attachment *attachment;
    ProcessStream *stream;
    bool is_truncated;
    GString *text; /* of the last output event, kept for its memory */
} Relay;

const char *session_process_id(const Session *session)
{
    const char *id = json_get_string(session->target, "process_id");
    return id ? id : session->id;
}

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
