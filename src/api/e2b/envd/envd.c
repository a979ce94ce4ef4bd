#include "api/e2b/envd/envd.h"

#include "api/e2b/envd/connect.h"
#include "api/e2b/envd/signature.h"
#include "api/e2b/monitoring.h"
#include "control/guest/command.h"

#include <openssl/crypto.h>
#include <string.h>

extern const ConnectMethod filesystem_methods[];
extern const ConnectMethod process_methods[];

bool tokens_are_equal(const char *given, const char *expected)
{
    return given && strlen(given) == strlen(expected) &&
           CRYPTO_memcmp(given, expected, strlen(expected)) == 0;
}

bool envd_check_token(const HttpHead *request, const E2bSandbox *sandbox, GError **error)
{
    return tokens_are_equal(http_header_get(request, ENVD_TOKEN_HEADER), sandbox->envd_token) ||
           fail(error, ERROR_UNAUTHORIZED, "this needs the sandbox's token in " ENVD_TOKEN_HEADER);
}

/* What the agent does not find comes with an errno. */
bool envd_error_is_absence(const GError *error)
{
    return g_strcmp0(error_detail(error, "reason"), "sandbox_not_running") == 0 ||
           (error_is(error, ERROR_NOT_FOUND) && !error_details(error));
}

static const ConnectMethod *find_method(const char *path)
{
    static const ConnectMethod *const services[] = {process_methods, filesystem_methods};
    for (size_t i = 0; i < G_N_ELEMENTS(services); i++)
        for (const ConnectMethod *method = services[i]; method->path; method++)
            if (g_str_equal(method->path, path))
                return method;
    return NULL;
}

/* The SDKs ask with no token, so this wakes nothing. It tells what a request would find. */
static bool report_health(HttpExchange *exchange, const E2bSandbox *sandbox, GError **error)
{
    const Sandbox *core = sandbox->core;
    bool would_wake = sandbox_idle_policy(core).wakes_on_access &&
                      state_destination(core->state) <= STATE_SUSPENDED;
    if (!e2b_sandbox_is_running(sandbox) && !would_wake)
        return sandbox_fail_not_running(core, error);
    http_respond(exchange, 204, NULL, NULL, 0);
    return true;
}

json_t *envd_variables(const E2bSandbox *sandbox, GError **error)
{
    auto_json json_t *variables = command_environment(sandbox->core->id, error);
    return variables && json_object_update_new(variables,
                                               e2b_sandbox_identity_variables(sandbox, error)) == 0
               ? g_steal_pointer(&variables)
               : NULL;
}

static json_t *measure(const E2bSandbox *sandbox, GError **error)
{
    E2bUsage usage;
    if (!e2b_usage_measure(sandbox->core->id, &usage, error))
        return NULL;
    GuestMetrics now = usage.guest;
    return json_pack("{s:I, s:I, s:f, s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "ts",
                     (json_int_t)(clock_now() / SECONDS(1)), "cpu_count", (json_int_t)now.cpu_count,
                     "cpu_used_pct", usage.cpu_percent, "mem_total", (json_int_t)now.memory_total,
                     "mem_used", (json_int_t)usage.memory_used, "mem_cache",
                     (json_int_t)now.memory_cached, "mem_total_mib",
                     (json_int_t)(now.memory_total / MIB(1)), "mem_used_mib",
                     (json_int_t)(usage.memory_used / MIB(1)), "disk_used",
                     (json_int_t)now.disk_used, "disk_total", (json_int_t)now.disk_total);
}

/* Takes `body`. NULL returns false. */
static bool respond(HttpExchange *exchange, json_t *body)
{
    auto_json json_t *owned = body;
    if (owned)
        http_respond_json(exchange, 200, owned);
    return owned != NULL;
}

bool envd_serve(HttpExchange *exchange, const E2bSandbox *sandbox, GError **error)
{
    const HttpHead *request = exchange->request;
    g_autofree char *path = http_request_path(request);
    if (g_str_equal(path, "/health"))
        return report_health(exchange, sandbox, error);
    if (g_str_equal(path, "/files"))
        return (http_header_get(request, ENVD_TOKEN_HEADER)
                    ? envd_check_token(request, sandbox, error)
                    : signature_check(request, sandbox, error)) &&
               envd_serve_files(exchange, sandbox->core->id, error);
    if (!envd_check_token(request, sandbox, error))
        return false;
    bool is_get = g_str_equal(request->method, "GET");
    if (is_get && g_str_equal(path, "/envs"))
        return respond(exchange, envd_variables(sandbox, error));
    if (is_get && g_str_equal(path, "/metrics"))
        return respond(exchange, measure(sandbox, error));
    const ConnectMethod *method = g_str_equal(request->method, "POST") ? find_method(path) : NULL;
    if (method)
        return connect_serve(exchange, method, sandbox, error);
    error_set(error, ERROR_NOT_FOUND, "no such route");
    error_add_detail(error, "resource", "route");
    return false;
}
