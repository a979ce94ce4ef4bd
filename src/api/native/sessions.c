#include "api/native/sessions.h"

#include "api/page.h"

typedef struct {
    const ApiCall *call;
    const SessionSpec *spec;
    Session *created;
} Creation;

/* The result is kept for replays, so it must not hold the token. */
static json_t *create_session(void *data, GError **error)
{
    Creation *creation = data;
    g_autoptr(Sandbox) sandbox = api_sandbox(creation->call, error);
    creation->created =
        sandbox ? session_create(&creation->call->caller, sandbox, creation->spec, error) : NULL;
    return creation->created ? json_pack("{s:s}", "id", creation->created->id) : NULL;
}

Session *api_session_create(const ApiCall *call, const SessionSpec *spec, GError **error)
{
    Creation creation = {call, spec};
    auto_json json_t *result =
        api_idempotent(call, STORE_LAZY, create_session, &creation, NULL, error);
    g_autoptr(Session) created = creation.created;
    if (!result)
        return NULL;
    return created ? g_steal_pointer(&created)
                   : session_renew(&call->caller, json_get_string(result, "id"), error);
}

static json_t *session_url(const Session *session, const char *leaf)
{
    return json_sprintf("/v1/sessions/%s/%s", session->id, leaf);
}

json_t *api_attach_to_json(const Session *session)
{
    if (!session->token)
        return json_null();
    bool is_proxied = session->kind == SESSION_PORT || session->kind == SESSION_PROTOCOL;
    bool has_events = session->kind == SESSION_PROCESS || session->kind == SESSION_FILE_WATCH;
    return json_pack("{s:o, s:o, s:s, s:o, s:[s*, s, s]}",                                    //
                     "url", session_url(session, is_proxied ? "proxy" : "attach"),            //
                     "events_url", has_events ? session_url(session, "events") : json_null(), //
                     "token", session->token,                                                 //
                     "expires_at", api_time(MIN(session->token_expires_at, session->expires_at)),
                     "token_transport", is_proxied ? NULL : "first_frame", "sec_websocket_protocol",
                     "authorization_header");
}

json_t *api_session_to_json(const Session *session)
{
    if (!session)
        return NULL;
    const char *kind = session_kind_name(session->kind);
    const json_t *target = session->target;
    return json_pack(
        "{s:s, s:s, s:s, s:s, s:I, s:n, s:[s+], s:O?, s:O?, s:O?, s:o, s:o, s:o, s:o}", //
        "id", session->id, "sandbox_id", session->sandbox_id, "kind", kind,             //
        "state", session->state,                                                        //
        "reconnect_count", (json_int_t)MAX(session->attach_count - 1, 0),               //
        "last_reconnect_reason",                                                        //
        "scopes", kind, ":connect",                                                     //
        "target_port", json_object_get(target, "port"),                                 //
        "target_protocol", json_object_get(target, "protocol"),                         //
        "target_path", json_object_get(target, "path"),                                 //
        "attach", api_attach_to_json(session),                                          //
        "created_at", api_time(session->created_at),                                    //
        "updated_at", api_time(session->updated_at),                                    //
        "expires_at", api_time(session->expires_at));
}

static bool list_sessions(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    g_auto(Page) page = {0};
    g_autofree char *kind = NULL;
    if (!sandbox || !page_read(call, "sessions", &page, error) ||
        !http_request_query(call->http->request, "kind", &kind, error))
        return false;
    g_autoptr(GPtrArray) sessions =
        session_list(sandbox, kind, page.position, page.limit + 1, error);
    if (!sessions)
        return false;
    json_t *items = json_array();
    for (guint i = 0; i < sessions->len; i++)
        json_array_append_new(items, api_session_to_json(sessions->pdata[i]));
    return page_respond(call, &page, items, "id");
}

static bool respond_with(ApiCall *call, Session *(*find)(const Sandbox *, const char *, GError **),
                         GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    g_autoptr(Session) session =
        sandbox ? find(sandbox, api_parameter(call, "session_id"), error) : NULL;
    return api_respond(call, 200, api_session_to_json(session));
}

static bool get_session(ApiCall *call, GError **error)
{
    return respond_with(call, session_get, error);
}

static bool revoke_session(ApiCall *call, GError **error)
{
    return respond_with(call, session_revoke, error);
}

const Route session_routes[] = {
    {"GET", "/v1/sandboxes/{sandbox_id}/sessions", list_sessions, ROLE_VIEWER},
    {"GET", "/v1/sandboxes/{sandbox_id}/sessions/{session_id}", get_session, ROLE_VIEWER},
    {"DELETE", "/v1/sandboxes/{sandbox_id}/sessions/{session_id}", revoke_session, ROLE_MEMBER},
    {0},
};
