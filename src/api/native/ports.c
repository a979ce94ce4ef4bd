/* Who may open a port's preview address. */
#include "api/call.h"
#include "api/ports/preview.h"
#include "base/tool.h"

typedef struct {
    const ApiCall *call;
    Port port;
} Change;

/* `ret_port` borrows from the result. */
static Sandbox *find_port(const ApiCall *call, Port *ret_port, GError **error)
{
    guint64 number = 0;
    if (!g_ascii_string_to_unsigned(api_parameter(call, "port"), 10, 1, UINT16_MAX, &number,
                                    NULL)) {
        error_set(error, ERROR_INVALID, "a port is a number from 1 to 65535");
        return NULL;
    }
    Sandbox *sandbox = api_sandbox(call, error);
    if (sandbox)
        *ret_port = (Port){sandbox->id, (uint16_t)number};
    return sandbox;
}

static json_t *exposure_to_json(const ApiCall *call, const json_t *row)
{
    Port port = {json_get_string(row, "sandbox_id"), (uint16_t)json_get_int(row, "port")};
    g_autofree char *url = preview_origin(call->http, port);
    return json_pack("{s:i, s:s, s:s, s:s*, s:s, s:s, s:n, s:n, s:n, s:n, s:s, s:o, s:o}", //
                     "port", port.number, "protocol", json_get_string(row, "protocol"),    //
                     "visibility", json_get_string(row, "visibility"),                     //
                     "host_header", json_get_string(row, "host_header"),                   //
                     "desired_state", json_get_string(row, "desired_state"),               //
                     "apply_state", "applied", "last_error", "last_bridge_status",         //
                     "last_applied_bridge_generation", "last_observed_at", "url", url,     //
                     "created_at", api_time(json_get_int(row, "created_at")),              //
                     "updated_at", api_time(json_get_int(row, "updated_at")));
}

static bool list_ports(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    auto_json json_t *rows = sandbox ? port_list(sandbox->id, error) : NULL;
    if (!rows)
        return false;
    json_t *exposures = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append_new(exposures, exposure_to_json(call, json_array_get(rows, i)));
    return api_respond(call, 200, json_pack("{s:o}", "exposures", exposures));
}

/* *ret holds the default, which is one of the two that are allowed. */
static bool read_choice(const ApiCall *call, const char *key, const char *other, const char **ret,
                        GError **error)
{
    const char *fallback = *ret;
    return json_read_string(call->body, key, JSON_OPTIONAL, ret, error) &&
           (g_strv_contains(ARGV(fallback, other), *ret) ||
            fail(error, ERROR_INVALID, "%s is %s or %s", key, fallback, other));
}

static json_t *apply_open(void *data, GError **error)
{
    const Change *change = data;
    const char *protocol = "tcp";
    const char *visibility = "private";
    const char *host_header = "localhost";
    if (!read_choice(change->call, "host_header", "preview", &host_header, error) ||
        !read_choice(change->call, "protocol", "http", &protocol, error) ||
        !read_choice(change->call, "visibility", "public", &visibility, error))
        return NULL;
    return port_open(change->port, protocol, g_str_equal(visibility, "public"), host_header, error);
}

static json_t *apply_close(void *data, GError **error)
{
    const Change *change = data;
    return read_choice(change->call, "protocol", "http", &(const char *){"tcp"}, error)
               ? port_close(change->port, error)
               : NULL;
}

static bool change_port(ApiCall *call, IdempotentFunc apply, GError **error)
{
    Change change = {call};
    g_autoptr(Sandbox) sandbox = find_port(call, &change.port, error);
    auto_json json_t *row =
        sandbox ? api_idempotent(call, STORE_DURABLE, apply, &change, NULL, error) : NULL;
    return row &&
           api_respond(call, 200, json_pack("{s:o}", "exposure", exposure_to_json(call, row)));
}

static bool open_port(ApiCall *call, GError **error)
{
    return change_port(call, apply_open, error);
}

static bool close_port(ApiCall *call, GError **error)
{
    return change_port(call, apply_close, error);
}

static bool make_ticket(ApiCall *call, GError **error)
{
    Port port = {0};
    const char *path = "/";
    g_autoptr(Sandbox) sandbox = find_port(call, &port, error);
    if (!sandbox || !json_read_string(call->body, "path", JSON_OPTIONAL, &path, error))
        return false;
    int64_t expires_at = clock_now() + PORT_TICKET_LIFETIME;
    g_autofree char *url = preview_link(call->http, &call->caller, port, path, error);
    return url &&
           api_respond(call, 201,
                       json_pack("{s:s, s:o}", "url", url, "expires_at", api_time(expires_at)));
}

#define PORTS "/v1/sandboxes/{sandbox_id}/ports"

const Route port_routes[] = {
    {"GET", PORTS, list_ports, ROLE_VIEWER},
    {"POST", PORTS "/{port}/open", open_port, ROLE_MEMBER, ROUTE_OPTIONAL_JSON | ROUTE_KEYED},
    {"POST", PORTS "/{port}/close", close_port, ROLE_MEMBER, ROUTE_OPTIONAL_JSON | ROUTE_KEYED},
    {"POST", PORTS "/{port}/tickets", make_ticket, ROLE_MEMBER, ROUTE_OPTIONAL_JSON},
    {0},
};
