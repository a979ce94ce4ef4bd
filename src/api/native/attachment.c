#include "api/native/attachment.h"

#include "api/errors.h"
#include "http/sse.h"

/* A client that hangs up and comes straight back may be here before its old thread has noticed. */
#define HANDOVER_TIME MILLISECONDS(500)
#define FAREWELL_TIME SECONDS(30)

enum {
    WATCHED_CLIENT,
    WATCHED_REVOCATION
};

/* The reasons of an error that are codes of an `error` event too. */
static const char *const frame_codes[] = {"already_attached",
                                          "attach_frame_invalid",
                                          "binary_client_frames_not_supported",
                                          "input_not_supported",
                                          "invalid_resize",
                                          "resize_not_supported",
                                          "session_already_attached",
                                          NULL};

static bool hold_session(Attachment *attachment, GError **error)
{
    g_autoptr(GError) cause = NULL;
    attachment->claim = claim_take(attachment->session->id, deadline_in(HANDOVER_TIME), &cause);
    if (attachment->claim)
        return true;
    if (!error_is(cause, ERROR_CONFLICT))
        return fail(error, error_code(cause), "%s", cause->message);
    error_set(error, ERROR_CONFLICT, "another client is attached to this session");
    error_add_detail(error, "reason", "session_already_attached");
    api_error_set_retryable(error, true);
    return false;
}

static void release_session(Attachment *attachment)
{
    g_clear_pointer(&attachment->claim, claim_free);
}

AgentWait attachment_wait(const Attachment *attachment)
{
    return (AgentWait){
        deadline_in(SSE_KEEP_ALIVE_PERIOD),
        {[WATCHED_CLIENT] = {stream_fd(attachment->call->http->stream), POLLRDHUP},
         [WATCHED_REVOCATION] = {subscription_fd(attachment->revocation), POLLIN}},
    };
}

static bool check_watched(Attachment *attachment, const AgentWait *wait, GError **error)
{
    if (wait->watched[WATCHED_REVOCATION].revents) {
        attachment->is_revoked = true;
        return fail(error, ERROR_UNAUTHORIZED, "the session has been revoked");
    }
    return !(wait->watched[WATCHED_CLIENT].revents & ~POLLOUT) ||
           fail(error, ERROR_CLOSED, "the client has gone");
}

bool attachment_tend(Attachment *attachment, const AgentWait *wait, GError **error)
{
    if (!check_watched(attachment, wait, error))
        return false;
    if (deadline_poll_ms(wait->deadline) != 0)
        return true;
    return attachment->socket
               ? websocket_send(attachment->socket, WEBSOCKET_PING, "", 0, DEADLINE_NEVER, error)
               : sse_keep_alive(attachment->call->http, error);
}

/* Waiting here, and not in the write, lets a revocation reach a client that has stopped reading. */
static bool await_room(Attachment *attachment, GError **error)
{
    AgentWait wait = attachment_wait(attachment);
    wait.watched[WATCHED_CLIENT].events |= POLLOUT;
    return TEMP_FAILURE_RETRY(poll(wait.watched, WATCHED_REVOCATION + 1, -1)) >= 0
               ? check_watched(attachment, &wait, error)
               : fail_errno(error, "poll");
}

bool attachment_send_text(Attachment *attachment, const char *type, const GString *json, int64_t id,
                          GError **error)
{
    if (!attachment->has_closed && !await_room(attachment, error))
        return false;
    if (attachment->socket)
        return websocket_send(attachment->socket, WEBSOCKET_TEXT, json->str, json->len,
                              attachment->has_closed ? deadline_in(FAREWELL_TIME) : DEADLINE_NEVER,
                              error);
    attachment->call->http->is_patient = !attachment->has_closed;
    char id_text[24];
    g_snprintf(id_text, sizeof id_text, "%" PRId64, id);
    return sse_send(attachment->call->http, type, id == NO_EVENT_ID ? NULL : id_text, json->str,
                    error);
}

bool attachment_send(Attachment *attachment, json_t *event, int64_t id, GError **error)
{
    auto_json json_t *taken = event;
    if (attachment->socket && id != NO_EVENT_ID)
        json_object_set_new(taken, "id", json_integer(id));
    g_autofree char *text = json_format(taken);
    g_autoptr(GString) json = g_string_new(text);
    return attachment_send_text(attachment, json_get_string(taken, "type"), json, id, error);
}

bool attachment_begin(Attachment *attachment, GError **error)
{
    const Session *session = attachment->session;
    session_set_state(session, "open");
    g_autoptr(Sandbox) sandbox = sandbox_load(session->sandbox_id, error);
    if (!sandbox)
        return false;
    attachment->has_begun = true;
    if (!attachment->socket &&
        !sse_start(attachment->call->http, attachment->preface ? 201 : 200, error))
        return false;
    if (attachment->preface &&
        !attachment_send(attachment, json_incref(attachment->preface), NO_EVENT_ID, error))
        return false;
    json_t *event = json_pack("{s:s, s:s, s:i, s:s}", "type", "attached", "session_id", session->id,
                              "route_generation", 1, "current_node_id", sandbox->node_id);
    return attachment_send(attachment, event, NO_EVENT_ID, error);
}

/* The sandbox has lost its VMM but not its processes, so a new stream can go on from here. */
static bool can_resume_after(const GError *cause)
{
    const char *state = error_detail(cause, "state");
    if (!state)
        return error_is(cause, ERROR_UNAVAILABLE);
    SandboxState destination = state_destination(state_from_name(state));
    return destination == STATE_SUSPENDED || state_has_vmm(destination);
}

static const char *frame_code(const GError *cause)
{
    const char *reason = error_detail(cause, "reason");
    if (reason && g_strv_contains(frame_codes, reason))
        return reason;
    return error_is(cause, ERROR_INTERNAL) ? "internal" : "backend_stream_error";
}

static json_t *error_event(const GError *cause, const char *code)
{
    json_t *event = api_error_to_json(cause, PLANE_DATA);
    json_object_set_new(event, "type", json_string("error"));
    json_object_set_new(event, "code", json_string(code ? code : frame_code(cause)));
    if (can_resume_after(cause))
        json_object_set_new(event, "retryable", json_true());
    return event;
}

void attachment_refuse(WebSocket *socket, const GError *cause, const char *code)
{
    auto_json json_t *event = error_event(cause, code);
    websocket_send_json(socket, event, deadline_in(FAREWELL_TIME), NULL);
    websocket_close(socket, WEBSOCKET_POLICY_VIOLATION);
}

static const char *close_reason(const Attachment *attachment, const GError *cause)
{
    if (!cause)
        return "backend_closed";
    if (attachment->is_revoked)
        return "revoked";
    if (error_is(cause, ERROR_CLOSED))
        return "client_closed";
    return can_resume_after(cause) ? "backend_reconnecting" : "error";
}

void attachment_close(Attachment *attachment, const GError *cause)
{
    if (attachment->has_closed)
        return;
    attachment->has_closed = true;
    bool is_failure = cause && !attachment->is_revoked && !error_is(cause, ERROR_CLOSED);
    const char *state_if_cut = is_failure && !can_resume_after(cause) ? "failed" : "reconnecting";
    if (attachment->has_begun)
        session_set_state(attachment->session, cause ? state_if_cut : "closed");
    release_session(attachment);

    if (is_failure)
        attachment_send(attachment, error_event(cause, NULL), NO_EVENT_ID, NULL);
    attachment_send(
        attachment,
        json_pack("{s:s, s:s}", "type", "closed", "reason", close_reason(attachment, cause)),
        NO_EVENT_ID, NULL);
    if (attachment->socket)
        websocket_close(attachment->socket,
                        is_failure ? WEBSOCKET_INTERNAL_ERROR : WEBSOCKET_NORMAL);
    else
        http_respond_end(attachment->call->http, NULL);
}

bool attachment_run(Attachment *attachment, AttachmentFunc serve, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(Subscription) revocation = session_watch(attachment->session, &cause);
    attachment->revocation = revocation;
    if (revocation && hold_session(attachment, &cause))
        serve(attachment, &cause);

    if (cause && !attachment->has_begun && !attachment->socket) {
        release_session(attachment);
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    attachment_close(attachment, cause);
    return true;
}

char *attachment_token_protocol(const HttpHead *request)
{
    g_auto(GStrv) protocols = websocket_protocols(request);
    for (char **protocol = protocols; protocol && *protocol; protocol++)
        if (g_str_has_prefix(*protocol, SESSION_TOKEN_PREFIX))
            return g_strdup(*protocol);
    return NULL;
}

bool attachment_check_query(const HttpHead *request, GError **error)
{
    static const char *const names[] = {"token", "access_token", "data_plane_token"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *value = NULL;
        if (!http_request_query(request, names[i], &value, error))
            return false;
        if (value)
            return fail(error, ERROR_INVALID, "send the token in a header, not as `%s` in the URL",
                        names[i]);
    }
    return true;
}

Session *attachment_authenticate(const ApiCall *call, GError **error)
{
    const HttpHead *request = call->http->request;
    g_autofree char *protocol = attachment_token_protocol(request);
    return attachment_check_query(request, error)
               ? session_authenticate(api_parameter(call, "session_id"),
                                      protocol ? protocol : api_bearer_token(request), error)
               : NULL;
}
