#include "api/native/commands.h"

#include "api/native/command_request.h"
#include "api/native/process_events.h"
#include "api/native/sessions.h"
#include "http/sse.h"

json_t *api_command_to_json(const Session *session)
{
    if (!session)
        return NULL;
    return json_pack("{s:s, s:s, s:s, s:s, s:o, s:o, s:o, s:o}",  //
                     "session_id", session->id,                   //
                     "process_id", session_process_id(session),   //
                     "sandbox_id", session->sandbox_id,           //
                     "state", session->state,                     //
                     "attach", api_attach_to_json(session),       //
                     "created_at", api_time(session->created_at), //
                     "updated_at", api_time(session->updated_at), //
                     "expires_at", api_time(session->expires_at));
}

/* A replay starts nothing, even if the guest has forgotten the process since. */
static bool start_detached(Session *session, const CommandRequest *request, GError **error)
{
    if (session->attach_count > 0)
        return true;
    Command command = request->command;
    command.id = session->id;
    bool started = command_start_detached(session->sandbox_id, &command, NULL, error);
    session->state = started ? "open" : "failed";
    session_set_state(session, session->state);
    return started;
}

static Session *create_process(const ApiCall *call, const CommandRequest *request, GError **error)
{
    g_autoptr(Session) session =
        api_session_create(call, &(SessionSpec){SESSION_PROCESS, .secret = request->fields}, error);
    return session && (!request->is_detached || start_detached(session, request, error))
               ? g_steal_pointer(&session)
               : NULL;
}

static bool create_command(ApiCall *call, GError **error)
{
    g_auto(CommandRequest) request = {0};
    if (!command_request_read(call->body, &request, error))
        return false;
    bool streams = sse_is_accepted(call->http->request) && !request.is_detached;
    if (streams && !process_events_check_startable(&request.command, error))
        return false;
    g_autoptr(Session) session = create_process(call, &request, error);
    if (!session || !streams)
        return api_respond(call, 201, api_command_to_json(session));

    auto_json json_t *preface =
        json_pack("{s:s, s:o}", "type", "command", "command", api_command_to_json(session));
    return attachment_run(
        &(Attachment){call, session, .last_event_id = NO_EVENT_ID, .preface = preface},
        process_events_serve, error);
}

static bool create_process_session(ApiCall *call, GError **error)
{
    g_auto(CommandRequest) request = {0};
    g_autoptr(Session) session = command_request_read(call->body, &request, error)
                                     ? create_process(call, &request, error)
                                     : NULL;
    return api_respond(call, 201, api_session_to_json(session));
}

static json_t *member_or(const json_t *object, const char *key, json_t *otherwise)
{
    json_t *member = json_object_get(object, key);
    if (!member || json_is_null(member))
        return otherwise;
    json_decref(otherwise);
    return json_incref(member);
}

static bool create_terminal_session(ApiCall *call, GError **error)
{
    const json_t *body = call->body;
    json_t *size = NULL;
    if (!json_read_object(body, "size", JSON_OPTIONAL, &size, error))
        return false;
    auto_json json_t *fields =
        json_pack("{s:o, s:o, s:O*, s:O*, s:O*}",                                     //
                  "command", member_or(body, "command", json_pack("[s]", "/bin/sh")), //
                  "pty", member_or(body, "size", json_pack("{s:i, s:i}", "cols", 80, "rows", 24)),
                  "cwd", json_object_get(body, "cwd"), //
                  "env", json_object_get(body, "env"), //
                  "user", json_object_get(body, "user"));
    g_auto(CommandRequest) request = {0};
    if (!command_request_read(fields, &request, error))
        return false;
    g_autoptr(Session) session =
        api_session_create(call, &(SessionSpec){SESSION_TERMINAL, .secret = request.fields}, error);
    return api_respond(call, 201, api_session_to_json(session));
}

const Route command_routes[] = {
    {"POST", "/v1/sandboxes/{sandbox_id}/commands", create_command, ROLE_MEMBER,
     ROUTE_JSON | ROUTE_KEYED},
    {"POST", "/v1/sandboxes/{sandbox_id}/process-sessions", create_process_session, ROLE_MEMBER,
     ROUTE_JSON | ROUTE_KEYED},
    {"POST", "/v1/sandboxes/{sandbox_id}/terminal-sessions", create_terminal_session, ROLE_MEMBER,
     ROUTE_OPTIONAL_JSON | ROUTE_KEYED},
    {0},
};
