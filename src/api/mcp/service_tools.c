/* A service's output is a process's, so read_output reads it. */
#include "api/mcp/tools.h"
#include "control/service/service.h"

#define READY_WAIT SECONDS(45)
#define OUTPUT_SHOWN 4096

/* As run_command chooses its shell; here it must be chosen at each start. */
static json_t *in_shell(const char *script)
{
    static const char chooser[] =
        "command -v bash >/dev/null && exec bash -c \"$0\"; exec sh -c \"$0\"";
    return script ? json_pack("[s, s, s, s]", "sh", "-c", chooser, script) : NULL;
}

static void describe(ToolCall *call, const ServiceReport *report, size_t index)
{
    ServiceSpec spec = service_spec_at(report->services, index);
    const ServiceStatus *status = keeper_find_status(report->statuses, spec.name);
    g_autofree char *id = keeper_process_id(spec.name);
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "%s: %s", spec.name, service_report_state(report, spec.name));
    if (status && status->health.status != HEALTH_NONE)
        g_string_append(text, status->is_ready ? ", ready" : ", not ready");
    if (status && status->last_exit.ending != ENDING_NONE)
        g_string_append_printf(text, ", restarted %" PRIu32 " times, last exit code %d",
                               status->restarts, status->last_exit.code);
    tool_say(call, "%s. For its output, call read_output with process_id %s and wait_seconds 0.",
             text->str, id);
}

static bool report_on(ToolCall *call, const char *name, int64_t patience, GError **error)
{
    g_autoptr(Sandbox) sandbox = tool_sandbox(call, error);
    g_auto(ServiceReport) report = {0};
    if (!sandbox || !services_report(sandbox, name, patience, &report, error))
        return false;
    for (size_t i = 0; i < json_array_size(report.services); i++)
        describe(call, &report, i);
    if (json_array_size(report.services) == 0)
        tool_say(call, "[The sandbox has no services.]");
    return true;
}

bool tool_add_service(ToolCall *call, GError **error)
{
    const char *name = NULL, *script = NULL, *ready = NULL, *cwd = NULL, *user = NULL;
    if (!json_read_string(call->arguments, "name", JSON_REQUIRED, &name, error) ||
        !json_read_string(call->arguments, "command", JSON_REQUIRED, &script, error) ||
        !json_read_string(call->arguments, "ready_command", JSON_OPTIONAL, &ready, error) ||
        !json_read_string(call->arguments, "cwd", JSON_OPTIONAL, &cwd, error) ||
        !json_read_string(call->arguments, "user", JSON_OPTIONAL, &user, error))
        return false;
    g_autoptr(Sandbox) sandbox = tool_sandbox(call, error);
    if (!sandbox)
        return false;
    g_autofree char *path = cwd ? tool_path(sandbox, cwd) : NULL;
    auto_json json_t *service =
        json_pack("{s:s, s:o, s:o*, s:s*, s:s*}", "name", name, "command", in_shell(script),
                  "ready_command", in_shell(ready), "cwd", path, "user", user);
    if (!service_add(sandbox, service, error) || !report_on(call, name, READY_WAIT, error))
        return false;
    g_autoptr(Sandbox) changed = sandbox_load(sandbox->id, error);
    g_autoptr(GString) output =
        changed ? service_output(changed, name, OUTPUT_SHOWN, &(bool){false}, error) : NULL;
    if (output && output->len > 0)
        tool_show(call, output->str, output->len);
    return output != NULL;
}

bool tool_list_services(ToolCall *call, GError **error)
{
    return report_on(call, NULL, 0, error);
}

/* Returns the service's name. */
static const char *give_order(ToolCall *call, ServiceOrder order, GError **error)
{
    const char *name = NULL;
    g_autoptr(Sandbox) sandbox =
        json_read_string(call->arguments, "name", JSON_REQUIRED, &name, error)
            ? tool_sandbox(call, error)
            : NULL;
    return sandbox && service_order(sandbox, name, order, (StopOptions){0}, error) ? name : NULL;
}

bool tool_restart_service(ToolCall *call, GError **error)
{
    const char *name = give_order(call, ORDER_RESTART, error);
    return name && report_on(call, name, READY_WAIT, error);
}

bool tool_remove_service(ToolCall *call, GError **error)
{
    const char *name = give_order(call, ORDER_REMOVE, error);
    if (name)
        tool_say(call, "Removed %s.", name);
    return name != NULL;
}
