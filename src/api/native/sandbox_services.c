/* A sandbox's services. Each is a process too, so processes.c has its streams and signals. */
#include "api/call.h"
#include "control/service/service.h"
#include "model/duration.h"

#define WAIT_MAX SECONDS(60)
#define LOG_BYTES_DEFAULT 65536

static json_t *duration_to_json(int64_t duration)
{
    g_autofree char *text = duration ? duration_format(duration) : NULL;
    return json_string(text ? text : "0s");
}

static json_t *health_check_to_json(const HealthCheck *check)
{
    if (!check->command)
        return json_null();
    return json_pack("{s:O, s:o, s:o, s:I, s:o, s:o}", "command", check->command, //
                     "interval", duration_to_json(check->interval),               //
                     "timeout", duration_to_json(check->timeout),                 //
                     "retries", (json_int_t)check->retries,                       //
                     "start_period", duration_to_json(check->start_period),       //
                     "start_interval", duration_to_json(check->start_interval));
}

static json_t *spec_to_json(const ServiceSpec *spec)
{
    json_t *pty = spec->columns ? json_pack("{s:I, s:I}", "cols", (json_int_t)spec->columns, "rows",
                                            (json_int_t)spec->rows)
                                : NULL;
    g_autofree char *process_id = keeper_process_id(spec->name);
    return json_pack("{s:s, s:s, s:O, s:s?, s:s?, s:b, s:o?, s:s, s:I, s:I, s:o, s:O?, s:o}",
                     "name", spec->name, "process_id", process_id, "command", spec->command, //
                     "user", spec->user, "cwd", spec->cwd, "stdin", spec->has_stdin, "pty", pty,
                     "restart", spec->restart, "max_restarts", (json_int_t)spec->max_restarts,
                     "stop_signal", (json_int_t)spec->stop_signal,         //
                     "stop_timeout", duration_to_json(spec->stop_timeout), //
                     "ready_command", spec->ready_command,                 //
                     "health_check", health_check_to_json(&spec->health_check));
}

static json_t *integer_if(bool is_known, int64_t value)
{
    return is_known ? json_integer(value) : json_null();
}

static json_t *health_to_json(const Health *health)
{
    static const char *const names[] = {[HEALTH_STARTING] = "starting",
                                        [HEALTH_HEALTHY] = "healthy",
                                        [HEALTH_UNHEALTHY] = "unhealthy"};
    if (health->status == HEALTH_NONE)
        return json_null();
    return json_pack("{s:s, s:I, s:o, s:o, s:o}", "status", names[health->status],   //
                     "failing_streak", (json_int_t)health->failing_streak,           //
                     "exit_code", integer_if(health->checked_at, health->exit_code), //
                     "output", json_text(health->output), "checked_at",
                     api_time(health->checked_at));
}

static json_t *service_to_json(const ServiceReport *report, size_t index)
{
    static const ServiceStatus nothing;
    ServiceSpec spec = service_spec_at(report->services, index);
    const ServiceStatus *status = keeper_find_status(report->statuses, spec.name) ?: &nothing;
    const ProcessExit *exit = &status->last_exit;
    json_t *json = spec_to_json(&spec);
    json_object_update_new(
        json,
        json_pack("{s:s, s:b, s:o, s:o, s:I, s:o, s:o, s:b, s:o, s:o}",                        //
                  "state", service_report_state(report, spec.name), "ready", status->is_ready, //
                  "pid", integer_if(status->pid && status->state == SERVICE_RUNNING, status->pid),
                  "started_at", api_time(status->started_at),                                //
                  "restarts", (json_int_t)status->restarts,                                  //
                  "exit_code", integer_if(exit->ending != ENDING_NONE, exit->code),          //
                  "exited_at", api_time(exit->ended_at), "oom_killed", exit->was_oom_killed, //
                  "error", json_text(status->error[0] ? status->error : NULL),               //
                  "health", health_to_json(&status->health)));
    return json;
}

/* With the sandbox as it is by now. */
static bool respond_with(ApiCall *call, int status, const char *name, int64_t patience,
                         GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    g_auto(ServiceReport) report = {0};
    return sandbox && services_report(sandbox, name, patience, &report, error) &&
           api_respond(call, status, service_to_json(&report, 0));
}

static bool add_service(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    return sandbox && service_add(sandbox, call->body, error) &&
           respond_with(call, 201, json_get_string(call->body, "name"), 0, error);
}

/* There are few, so one page has them all. */
static bool list_services(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    g_auto(ServiceReport) report = {0};
    if (!sandbox || !services_report(sandbox, NULL, 0, &report, error))
        return false;
    json_t *items = json_array();
    for (size_t i = 0; i < json_array_size(report.services); i++)
        json_array_append_new(items, service_to_json(&report, i));
    return api_respond(call, 200, json_pack("{s:o, s:n}", "data", items, "next_cursor"));
}

static bool get_service(ApiCall *call, GError **error)
{
    g_autofree char *text = NULL;
    int64_t patience = 0;
    if (!http_request_query(call->http->request, "wait", &text, error))
        return false;
    if (text && (!duration_parse(text, &patience, NULL) || patience > WAIT_MAX))
        return fail_field(error, "wait", "`wait` must be a duration of at most 60s");
    return respond_with(call, 200, api_parameter(call, "service"), patience, error);
}

static bool get_logs(ApiCall *call, GError **error)
{
    g_autofree char *text = NULL;
    guint64 max_size = LOG_BYTES_DEFAULT;
    if (!http_request_query(call->http->request, "max_bytes", &text, error))
        return false;
    if (text && !g_ascii_string_to_unsigned(text, 10, 1, PROCESS_OUTPUT_MAX, &max_size, NULL))
        return fail_field(error, "max_bytes", "`max_bytes` must be from 1 to %zu",
                          PROCESS_OUTPUT_MAX);
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    bool is_cut = false;
    g_autoptr(GString) output =
        sandbox ? service_output(sandbox, api_parameter(call, "service"), max_size, &is_cut, error)
                : NULL;
    if (!output)
        return false;
    g_autofree char *valid = g_utf8_make_valid(output->str, (gssize)output->len);
    return api_respond(call, 200, json_pack("{s:s, s:b}", "output", valid, "truncated", is_cut));
}

static bool give_order(ApiCall *call, ServiceOrder order, GError **error)
{
    StopOptions options = {0};
    if (!json_read_int(call->body, "signal", JSON_OPTIONAL, 1, PROCESS_SIGNAL_MAX, &options.signal,
                       error) ||
        !duration_read(call->body, "timeout", JSON_OPTIONAL, &options.timeout, error))
        return false;
    if (options.timeout > SERVICE_STOP_TIMEOUT_MAX)
        return fail_field(error, "timeout", "`timeout` must be at most 10m");
    const char *name = api_parameter(call, "service");
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    if (!sandbox || !service_order(sandbox, name, order, options, error))
        return false;
    return order == ORDER_REMOVE ? api_respond_empty(call, 204)
                                 : respond_with(call, 200, name, 0, error);
}

static bool stop_service(ApiCall *call, GError **error)
{
    return give_order(call, ORDER_STOP, error);
}

static bool restart_service(ApiCall *call, GError **error)
{
    return give_order(call, ORDER_RESTART, error);
}

static bool remove_service(ApiCall *call, GError **error)
{
    return give_order(call, ORDER_REMOVE, error);
}

#define SERVICES "/v1/sandboxes/{sandbox_id}/services"

const Route sandbox_service_routes[] = {
    {"POST", SERVICES, add_service, ROLE_MEMBER, ROUTE_JSON},
    {"GET", SERVICES, list_services, ROLE_MEMBER},
    {"GET", SERVICES "/{service}", get_service, ROLE_MEMBER},
    {"GET", SERVICES "/{service}/logs", get_logs, ROLE_MEMBER},
    {"POST", SERVICES "/{service}:stop", stop_service, ROLE_MEMBER, ROUTE_OPTIONAL_JSON},
    {"POST", SERVICES "/{service}:restart", restart_service, ROLE_MEMBER, ROUTE_OPTIONAL_JSON},
    {"DELETE", SERVICES "/{service}", remove_service, ROLE_MEMBER},
    {0},
};
