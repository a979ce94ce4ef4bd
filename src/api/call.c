#include "api/call.h"

#include "api/description.h"
#include "api/errors.h"
#include "control/sandbox/sandbox.h"
#include "control/tenancy/organization.h"
#include "http/sse.h"

#include <poll.h>
#include <string.h>

const char *api_parameter(const ApiCall *call, const char *name)
{
    return json_get_string(call->parameters, name);
}

const char *api_bearer_token(const HttpHead *request)
{
    static const char scheme[] = "Bearer ";
    const char *value = http_header_get(request, "Authorization");
    if (!value || g_ascii_strncasecmp(value, scheme, strlen(scheme)) != 0)
        return NULL;
    value += strlen(scheme);
    return value + strspn(value, " ");
}

Sandbox *api_sandbox(const ApiCall *call, GError **error)
{
    return sandbox_get(&call->caller, api_parameter(call, "sandbox_id"), error);
}

static bool check_is_json(const HttpHead *request, GError **error)
{
    const char *value = http_header_get(request, "Content-Type");
    g_autofree char *type = value ? g_ascii_strdown(value, (gssize)strcspn(value, "; \t")) : NULL;
    if (type && (g_str_equal(type, "application/json") || g_str_has_suffix(type, "+json")))
        return true;
    error_set(error, ERROR_INVALID, "the Content-Type must be application/json");
    api_error_set_status(error, 415);
    return false;
}

bool api_read_json(ApiCall *call, size_t max_size, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(GBytes) bytes = http_read_all(call->http, max_size, &cause);
    if (!bytes)
        return fail(error, error_is(cause, ERROR_TOO_LARGE) ? ERROR_TOO_LARGE : ERROR_INVALID,
                    "cannot read the request: %s", cause->message);
    size_t size = 0;
    const char *text = g_bytes_get_data(bytes, &size);
    if (size == 0 && (call->route->flags & ROUTE_OPTIONAL_JSON)) {
        call->body = json_object();
        return true;
    }
    if (!check_is_json(call->http->request, error))
        return false;
    size_t mark = size > 0 && g_str_has_prefix(text, "\ufeff") ? strlen("\ufeff") : 0;
    call->body = json_parse_untrusted(text + mark, size - mark, error);
    if (call->body && !json_is_object(call->body))
        return fail(error, ERROR_SHAPE, "the body must be a JSON object");
    return call->body &&
           description_check_body(call->route->method, call->route->path, call->body, error);
}

bool api_refuse_fields(const json_t *object, const char *const *fields, GError **error)
{
    for (; *fields; fields++) {
        const json_t *value = json_object_get(object, *fields);
        if (value && !json_is_null(value))
            return fail_field(error, *fields, "`%s` is not supported", *fields);
    }
    return true;
}

/* A create does, and so does a call about one of the organization's sandboxes. An operator also
 * sees sandboxes that have no owner. */
static bool stays_in_organization(const ApiCall *call)
{
    const char *path = call->route->path;
    if (!store_is_shared() || !g_str_has_prefix(path, "/v1/sandboxes"))
        return false;
    if (g_str_equal(path, "/v1/sandboxes") || !organization_also_seen(&call->caller))
        return true;
    const char *id = json_get_string(call->parameters, "sandbox_id");
    g_autoptr(Sandbox) sandbox = id ? sandbox_load(id, NULL) : NULL;
    return sandbox && g_str_equal(sandbox->organization_id, call->caller.organization_id);
}

json_t *api_idempotent(const ApiCall *call, StoreDurability durability, IdempotentFunc run,
                       void *data, bool *ret_is_replay, GError **error)
{
    g_autofree char *scope = g_strconcat(call->route->method, " ", call->route->path, NULL);
    auto_json json_t *request = json_pack("[O, O?]", call->parameters, call->body);
    IdempotencyKey key = {call->caller.organization_id,
                          scope,
                          http_header_get(call->http->request, "Idempotency-Key"),
                          request,
                          durability,
                          stays_in_organization(call)};
    return idempotency_run(&key, run, data, ret_is_replay, error);
}

bool api_respond(ApiCall *call, int status, json_t *body)
{
    if (!body)
        return false;
    call->reply = body;
    http_respond_json(call->http, status, body);
    g_clear_pointer(&call->reply, json_decref);
    return true;
}

bool api_respond_empty(ApiCall *call, int status)
{
    http_respond(call->http, status, NULL, NULL, 0);
    return true;
}

json_t *api_time(int64_t time)
{
    g_autofree char *text = time ? clock_format(time) : NULL;
    return json_text(text);
}

bool api_check_still_admitted(const ApiCall *call, GError **error)
{
    return auth_identify(api_bearer_token(call->http->request), &(Caller){0}, error);
}

bool api_stream_wait(ApiCall *call, Subscription *subscription, Deadline deadline, GError **error)
{
    if (g_str_equal(call->http->request->method, "HEAD"))
        return fail(error, ERROR_CLOSED, "the client wants no events");
    struct pollfd waits[] = {{stream_fd(call->http->stream),
                              (short)(POLLRDHUP | (call->http->event_socket ? POLLIN : 0))},
                             {subscription ? subscription_fd(subscription) : -1, POLLIN}};
    for (Deadline keep_alive = deadline_in(SSE_KEEP_ALIVE_PERIOD);;) {
        poll(waits, G_N_ELEMENTS(waits), deadline_poll_ms(MIN(deadline, keep_alive)));
        if ((waits[0].revents & ~POLLIN) || (waits[0].revents && !sse_read_websocket(call->http)))
            return fail(error, ERROR_CLOSED, "the client has gone");
        if ((subscription && subscription_wait(subscription, 0)) || deadline_poll_ms(deadline) == 0)
            return api_check_still_admitted(call, error);
        if (deadline_poll_ms(keep_alive) != 0)
            continue;
        keep_alive = deadline_in(SSE_KEEP_ALIVE_PERIOD);
        if (!sse_keep_alive(call->http, error))
            return false;
    }
}
