/* The Model Context Protocol over streamable HTTP. Each request gets one JSON answer, and the
 * server never speaks first, so any replica can serve any request of a session.
 *
 * A stateless request names no session. It gets the workspace that follows from its API key and
 * settings, unless the bridge, which has a session for its one client, names that. */
#include "api/call.h"
#include "api/description.h"
#include "api/errors.h"
#include "api/mcp/stateless.h"
#include "api/mcp/tools.h"
#include "base/id.h"
#include "control/tenancy/issuer.h"
#include "model/mcp.h"

#include <string.h>

#define BATCH_MAX 32

static const char *const versions[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05",
                                       NULL};

static const char instructions[] =
    "These tools act in a sandbox: a Linux virtual machine of your own, apart from the user's "
    "computer and its files. Files and running programs last from call to call. Take a checkpoint "
    "before a risky step. The user has fixed which hosts it can reach, often none, and no tool can "
    "change that: if a connection is refused, tell them which host you need.";

/* A web page can reach a loopback port under a name of its own, which only TLS would expose. */
static bool check_origin(const HttpExchange *http, GError **error)
{
    const char *origin = http_header_get(http->request, "Origin");
    const char *host = http_header_get(http->request, "Host");
    if (!origin)
        return true;
    g_autofree char *own = g_strconcat(http->is_tls ? "https://" : "http://", host, NULL);
    g_autofree char *name = host ? http_host_split(host, &(int){0}) : NULL;
    return (name && g_ascii_strcasecmp(origin, own) == 0 &&
            (http->is_tls || g_hostname_is_ip_address(name) || g_str_equal(name, "localhost"))) ||
           fail(error, ERROR_FORBIDDEN, "web pages of another origin may not use MCP");
}

static bool admit(ApiCall *call, GError **error)
{
    return check_origin(call->http, error) &&
           auth_admit(api_bearer_token(call->http->request), &call->caller, error) &&
           auth_require(&call->caller, ROLE_MEMBER, error);
}

static bool find_workspace(const ApiCall *call, Workspace *ret, GError **error)
{
    const HttpHead *request = call->http->request;
    const char *version = http_header_get(request, MCP_VERSION_HEADER);
    *ret = (Workspace){&call->caller, http_header_get(request, MCP_SESSION_HEADER)};
    if (version && !g_strv_contains(versions, version) && !g_str_equal(version, STATELESS_VERSION))
        return fail(error, ERROR_INVALID,
                    "this server speaks MCP up to version " STATELESS_VERSION);
    if (!ret->id)
        return fail(error, ERROR_INVALID, "there is no %s; send `initialize` first",
                    MCP_SESSION_HEADER);
    return id_is_valid(ret->id, WORKSPACE_PREFIX) ? workspace_touch(*ret, error)
                                                  : fail(error, ERROR_NOT_FOUND, "no such session");
}

static json_t *read_settings(const ApiCall *call, GError **error)
{
    const char *text = http_header_get(call->http->request, MCP_SETTINGS_HEADER);
    return text ? json_parse_untrusted(text, strlen(text), error) : json_object();
}

/* `shared_id` is NULL for a session of its own. */
static char *open_workspace(const ApiCall *call, const char *shared_id, GError **error)
{
    static const char *const members[] = {"create", "secrets",   "sandboxes",
                                          "keep",   "stateless", NULL};
    auto_json json_t *settings = read_settings(call, error);
    WorkspaceSpec spec = {.id = shared_id};
    bool is_valid =
        settings &&
        (json_is_object(settings) || fail(error, ERROR_INVALID, "it is no JSON object")) &&
        json_check_members(settings, members, error) &&
        json_read_object(settings, "create", JSON_OPTIONAL, &spec.create, error) &&
        description_check_fields("CreateSandbox", spec.create, error) &&
        json_read_array(settings, "secrets", JSON_OPTIONAL, &spec.secrets, error) &&
        json_read_array(settings, "sandboxes", JSON_OPTIONAL, &spec.given, error) &&
        json_read_bool(settings, "stateless", JSON_OPTIONAL, &(bool){false}, error) &&
        json_read_bool(settings, "keep", JSON_OPTIONAL, &spec.keeps, error);
    char *id = is_valid ? workspace_open(&call->caller, &spec, error) : NULL;
    if (!id)
        error_prefix(error, "the session's settings");
    return id;
}

static json_t *initialize(ApiCall *call, const json_t *params, GError **error)
{
    g_autofree char *id = open_workspace(call, NULL, error);
    if (!id)
        return NULL;
    const char *wanted = json_get_string(params, "protocolVersion");
    http_header_set(call->http->response, MCP_SESSION_HEADER, id);
    return json_pack("{s:s, s:{s:{}}, s:{s:s, s:s}, s:s, s:{s:s}}", "protocolVersion",
                     wanted && g_strv_contains(versions, wanted) ? wanted : versions[0],
                     "capabilities", "tools", "serverInfo", "name", "space", "version",
                     SPACE_VERSION, "instructions", instructions, "_meta", MCP_SESSION_META, id);
}

static char *tag_of(Workspace workspace, const json_t *request_id)
{
    auto_json json_t *pair = json_pack("[s, O?]", workspace.id, request_id);
    g_autofree char *text = json_format(pair);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    return g_strdup_printf("mcp-%.24s", digest);
}

static json_t *call_tool(const ApiCall *call, Workspace workspace, const json_t *message,
                         const char *tag, GError **error)
{
    const json_t *params = json_object_get(message, "params");
    const char *name = NULL;
    json_t *arguments = NULL;
    /* The rest of a batch must not run once the key is revoked. */
    if (!issuer_watch(call->caller.issuer, error) ||
        !json_read_string(params, "name", JSON_REQUIRED, &name, error) ||
        !json_read_object(params, "arguments", JSON_OPTIONAL, &arguments, error))
        return NULL;
    return tools_call(&(ToolCall){call->http, workspace, tag, arguments}, name, error);
}

static json_t *success(const json_t *message, json_t *result)
{
    return json_pack("{s:s, s:O, s:o}", "jsonrpc", "2.0", "id", json_object_get(message, "id"),
                     "result", result);
}

static bool is_well_formed(const json_t *message)
{
    const json_t *id = json_object_get(message, "id");
    return g_strcmp0(json_get_string(message, "jsonrpc"), "2.0") == 0 &&
           (!id || json_is_string(id) || json_is_number(id)) &&
           (json_get_string(message, "method") || json_object_get(message, "result") ||
            json_object_get(message, "error"));
}

/* NULL for a message that is not a request. */
static json_t *answer(const ApiCall *call, Workspace workspace, const json_t *message)
{
    const char *method = json_get_string(message, "method");
    if (!is_well_formed(message))
        return mcp_failure(message, MCP_INVALID_REQUEST, "this is no JSON-RPC 2.0 message");
    if (!mcp_is_request(message)) {
        const json_t *params = json_object_get(message, "params");
        g_autofree char *tag = tag_of(workspace, json_object_get(params, "requestId"));
        if (g_strcmp0(method, "notifications/cancelled") == 0)
            tools_cancel(workspace, tag);
        return NULL;
    }
    if (g_str_equal(method, "ping"))
        return success(message, json_object());
    if (g_str_equal(method, "tools/list"))
        return success(message, tools_list());
    if (!g_str_equal(method, "tools/call"))
        return mcp_failure(message, MCP_METHOD_NOT_FOUND, "there is no such method");
    g_autoptr(GError) error = NULL;
    g_autofree char *tag = tag_of(workspace, json_object_get(message, "id"));
    json_t *result = call_tool(call, workspace, message, tag, &error);
    return result ? success(message, result)
                  : mcp_failure(message, MCP_INVALID_PARAMS, error->message);
}

static json_t *answer_batch(const ApiCall *call, Workspace workspace, const json_t *messages)
{
    if (json_array_size(messages) == 0 || json_array_size(messages) > BATCH_MAX)
        return mcp_failure(NULL, MCP_INVALID_REQUEST,
                           "a batch has from 1 to " G_STRINGIFY(BATCH_MAX) " messages");
    auto_json json_t *answers = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++)
        json_array_append_new(answers, answer(call, workspace, json_array_get(messages, i)));
    return json_array_size(answers) > 0 ? g_steal_pointer(&answers) : NULL;
}

static bool refuse(ApiCall *call, const json_t *message, int code, const GError *cause)
{
    int status = api_error_status(cause);
    return api_respond(
        call, status,
        mcp_failure(message, status >= 500 ? MCP_INTERNAL_ERROR : code, cause->message));
}

static char *shared_workspace_id(const ApiCall *call)
{
    const HttpHead *head = call->http->request;
    return stateless_workspace_id(api_bearer_token(head),
                                  http_header_get(head, MCP_SETTINGS_HEADER));
}

/* Clients that share a workspace may use the same request ids, and cancel by disconnecting. */
static json_t *call_shared_tool(const ApiCall *call, const json_t *message, GError **error)
{
    g_autofree char *id = shared_workspace_id(call);
    Workspace workspace = {&call->caller, id};
    g_autofree char *opened = NULL;
    if (!workspace_touch(workspace, NULL) && !(opened = open_workspace(call, id, error)))
        return NULL;
    g_autofree char *tag = id_new("mcp-");
    json_t *result = call_tool(call, workspace, message, tag, error);
    if (deadline_wait_fd(0, stream_fd(call->http->stream), POLLRDHUP) > 0)
        tools_cancel(workspace, tag);
    return result;
}

/* A client that can also begin a session does so if this is refused, and then shares its sandbox
 * with no other. */
static json_t *discover(const ApiCall *call, const json_t *message, bool has_session)
{
    auto_json json_t *settings = read_settings(call, NULL);
    if (!has_session && !json_get_bool(settings, "stateless"))
        return mcp_failure(message, MCP_METHOD_NOT_FOUND,
                           "send `initialize`, or set `stateless` in " MCP_SETTINGS_HEADER
                           " to share a sandbox with every client of the same key and settings");
    return success(message,
                   json_pack("{s:[s], s:{s:{}}, s:s}", "supportedVersions", STATELESS_VERSION,
                             "capabilities", "tools", "instructions", instructions));
}

static bool post_stateless(ApiCall *call, const json_t *message)
{
    const HttpHead *head = call->http->request;
    bool has_session = http_header_get(head, MCP_SESSION_HEADER) != NULL;
    if (!is_well_formed(message))
        return api_respond(
            call, 400,
            mcp_failure(message, MCP_INVALID_REQUEST, "this is no JSON-RPC 2.0 message"));
    Workspace workspace = {0};
    g_autoptr(GError) cause = NULL;
    if (has_session && !find_workspace(call, &workspace, &cause))
        return refuse(call, message, MCP_INVALID_REQUEST, cause);
    if (!mcp_is_request(message)) {
        json_decref(has_session ? answer(call, workspace, message) : NULL);
        return api_respond_empty(call, 202);
    }
    json_t *reply = stateless_check(has_session ? NULL : head, message);
    if (reply)
        return api_respond(call, has_session ? 200 : 400, reply);

    const char *method = json_get_string(message, "method");
    bool is_tool = g_str_equal(method, "tools/call");
    if (g_str_equal(method, "server/discover")) {
        reply = discover(call, message, has_session);
    } else if (is_tool && !has_session) {
        json_t *result = call_shared_tool(call, message, &cause);
        reply = result ? success(message, result)
                       : mcp_failure(message, MCP_INVALID_PARAMS, cause->message);
    } else {
        reply = answer(call, workspace, message);
    }
    stateless_complete(json_object_get(reply, "result"), !is_tool);
    bool is_unknown = json_get_int(json_object_get(reply, "error"), "code") == MCP_METHOD_NOT_FOUND;
    /* To the bridge, a 404 means that its session has ended. */
    return api_respond(call, is_unknown && !has_session ? 404 : 200, reply);
}

static bool post_message(ApiCall *call, GError **error)
{
    g_autoptr(GBytes) body =
        admit(call, error) ? http_read_all(call->http, MCP_MESSAGE_MAX, error) : NULL;
    if (!body)
        return false;
    g_autoptr(GError) cause = NULL;
    auto_json json_t *message =
        json_parse_untrusted(g_bytes_get_data(body, NULL), g_bytes_get_size(body), &cause);
    if (!message)
        return refuse(call, NULL, MCP_PARSE_ERROR, cause);
    if (is_well_formed(message) && mcp_is_request(message) &&
        g_str_equal(json_get_string(message, "method"), "initialize")) {
        json_t *result = initialize(call, json_object_get(message, "params"), &cause);
        return api_respond(call, 200,
                           result ? success(message, result)
                                  : mcp_failure(message, MCP_INVALID_PARAMS, cause->message));
    }
    if (stateless_is_spoken(call->http->request, message))
        return post_stateless(call, message);
    Workspace workspace;
    if (!find_workspace(call, &workspace, &cause))
        return refuse(call, message, MCP_INVALID_REQUEST, cause);
    json_t *reply = json_is_array(message) ? answer_batch(call, workspace, message)
                                           : answer(call, workspace, message);
    if (!reply)
        http_respond(call->http, 202, NULL, NULL, 0);
    return !reply || api_respond(call, 200, reply);
}

static bool end_session(ApiCall *call, GError **error)
{
    if (!admit(call, error))
        return false;
    bool is_shared = stateless_is_spoken(call->http->request, NULL) &&
                     !http_header_get(call->http->request, MCP_SESSION_HEADER);
    g_autofree char *shared_id = shared_workspace_id(call);
    Workspace workspace = {&call->caller, shared_id};
    return (is_shared || find_workspace(call, &workspace, error)) &&
           workspace_close(workspace, error) && api_respond_empty(call, 204);
}

/* They ask for the API key themselves, after they have checked the origin. */
const Route mcp_routes[] = {
    {"POST", "/mcp", post_message, ROLE_NONE},
    {"DELETE", "/mcp", end_session, ROLE_NONE},
    {0},
};
