/* The routes under /v1/sessions, which an attach token opens and an API key does not. */
#include "api/native/attachment.h"
#include "api/native/files/changes.h"
#include "api/native/port_sessions.h"
#include "api/native/process_events.h"
#include "http/sse.h"

#define FIRST_FRAME_TIMEOUT SECONDS(10)
#define UNAUTHENTICATED_SOCKETS_MAX 64

/* How each kind of session is served. What a kind leaves out is refused. */
static const struct {
    AttachmentFunc serve_events;
    bool needs_websocket;
    /* For a WebSocket that carries something else than events. It has not been accepted yet. */
    bool (*serve_socket)(ApiCall *call, const Session *session, GError **error);
} kinds[SESSION_KIND_COUNT] = {
    [SESSION_PROCESS] = {process_events_serve},
    [SESSION_TERMINAL] = {process_events_serve, .needs_websocket = true},
    [SESSION_FILE_WATCH] = {file_events_serve},
    [SESSION_PORT] = {.serve_socket = port_session_serve_tunnel},
};

static int unauthenticated_sockets;

/* A browser's WebSocket can set no header, so the query will do too. */
static bool read_last_event_id(const HttpHead *request, int64_t *ret, GError **error)
{
    g_autofree char *from_query = NULL;
    if (!http_request_query(request, "last_event_id", &from_query, error))
        return false;
    const char *text = http_header_get(request, "Last-Event-ID");
    text = text ? text : from_query;
    guint64 id = 0;
    if (text && !g_ascii_string_to_unsigned(text, 10, 0, INT64_MAX, &id, NULL))
        return fail(error, ERROR_INVALID, "Last-Event-ID must be an integer from 0 to 2^63-1");
    *ret = text ? (int64_t)id : NO_EVENT_ID;
    return true;
}

static bool fail_kind(const Session *session, GError **error)
{
    return fail(error, ERROR_INVALID, "a %s session cannot be attached to in this way",
                session_kind_name(session->kind));
}

static bool serve_events(ApiCall *call, GError **error)
{
    g_autoptr(Session) session = attachment_authenticate(call, error);
    Attachment attachment = {call, session};
    if (!session || !read_last_event_id(call->http->request, &attachment.last_event_id, error))
        return false;
    if (!kinds[session->kind].serve_events || kinds[session->kind].needs_websocket)
        return fail_kind(session, error);
    /* A look must not start the command. */
    if (g_str_equal(call->http->request->method, "HEAD"))
        return sse_start(call->http, 200, error) && http_respond_end(call->http, error);
    return attachment_run(&attachment, kinds[session->kind].serve_events, error);
}

/* On failure *ret_code is the code for the error frame. */
static Session *authenticate_by_frame(const ApiCall *call, WebSocket *socket, const char **ret_code,
                                      GError **error)
{
    *ret_code = "attach_deadline_exceeded";
    g_autoptr(GBytes) message =
        websocket_receive(socket, NULL, deadline_in(FIRST_FRAME_TIMEOUT), error);
    if (!message)
        return NULL;
    *ret_code = "attach_frame_invalid";
    auto_json json_t *frame =
        json_parse_untrusted(g_bytes_get_data(message, NULL), g_bytes_get_size(message), error);
    if (!frame)
        return NULL;
    if (g_strcmp0(json_get_string(frame, "type"), "attach") != 0) {
        *ret_code = "attach_required";
        error_set(error, ERROR_UNAUTHORIZED, "the first frame must be `attach`, with the token");
        return NULL;
    }
    const char *token = NULL;
    if (!json_read_string(frame, "token", JSON_REQUIRED, &token, error))
        return NULL;
    Session *session = session_authenticate(api_parameter(call, "session_id"), token, error);
    *ret_code = error_is(*error, ERROR_NOT_FOUND) ? "session_not_found" : "invalid_token";
    return session;
}

/* On failure this has refused the socket. */
static Session *await_attach_frame(const ApiCall *call, WebSocket *socket)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(Session) session = NULL;
    const char *code = "too_many_unauthenticated_sockets";
    if (g_atomic_int_add(&unauthenticated_sockets, 1) < UNAUTHENTICATED_SOCKETS_MAX)
        session = authenticate_by_frame(call, socket, &code, &cause);
    else
        error_set(&cause, ERROR_RATE_LIMITED, "too many sockets have yet to send their token");
    g_atomic_int_add(&unauthenticated_sockets, -1);

    if (session && !kinds[session->kind].serve_events) {
        code = "unsupported_session_kind";
        fail_kind(session, &cause);
    }
    if (!cause)
        return g_steal_pointer(&session);
    attachment_refuse(socket, cause, code);
    return NULL;
}

static bool serve_attach(ApiCall *call, GError **error)
{
    const HttpHead *request = call->http->request;
    g_autofree char *protocol = attachment_token_protocol(request);
    g_autoptr(Session) session = NULL;
    if (!attachment_check_query(request, error) ||
        ((protocol || api_bearer_token(request)) &&
         !(session = attachment_authenticate(call, error))))
        return false;
    if (session && kinds[session->kind].serve_socket)
        return kinds[session->kind].serve_socket(call, session, error);
    if (session && !kinds[session->kind].serve_events)
        return fail_kind(session, error);

    int64_t last_event_id = NO_EVENT_ID;
    if (!read_last_event_id(request, &last_event_id, error))
        return false;
    g_autoptr(WebSocket) socket = websocket_accept(call->http, protocol, error);
    if (!socket)
        return false;
    if (!session && !(session = await_attach_frame(call, socket)))
        return true;
    return attachment_run(&(Attachment){call, session, socket, last_event_id},
                          kinds[session->kind].serve_events, error);
}

const Route data_plane_routes[] = {
    {"GET", "/v1/sessions/{session_id}/events", serve_events, ROLE_NONE, ROUTE_DATA_PLANE},
    {"GET", "/v1/sessions/{session_id}/attach", serve_attach, ROLE_NONE, ROUTE_DATA_PLANE},
    {0},
};
