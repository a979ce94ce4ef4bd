#include "api/native/commands.h"
#include "api/native/process_events.h"
#include "api/page.h"
#include "api/query.h"

#include <string.h>

static ProcessSelector selector_of(const ApiCall *call)
{
    return (ProcessSelector){api_parameter(call, "process_id")};
}

static json_t *process_to_json(const ProcessInfo *info)
{
    if (!info)
        return NULL;
    json_t *json = json_pack("{s:s, s:I, s:O, s:s?, s:s?, s:s?, s:b, s:b, s:o}",     //
                             "process_id", info->id, "pid", (json_int_t)info->pid,   //
                             "command", info->arguments,                             //
                             "cwd", info->cwd, "user", info->user, "tag", info->tag, //
                             "stdin", info->has_stdin, "pty", info->has_terminal,    //
                             "started_at", api_time(info->started_at));
    const ProcessExit *exit = &info->exit;
    if (exit->ending != ENDING_NONE)
        json_object_update_new(json,
                               json_pack("{s:s, s:i, s:s, s:o*, s:b, s:o}",          //
                                         "state", "exited", "exit_code", exit->code, //
                                         "exit_status", process_ending_name(exit->ending), "signal",
                                         exit->signal ? json_integer(exit->signal) : NULL,
                                         "oom_killed", exit->was_oom_killed, //
                                         "ended_at", api_time(exit->ended_at)));
    return json;
}

static int compare_ids(const void *one, const void *other)
{
    return strcmp((*(ProcessInfo *const *)one)->id, (*(ProcessInfo *const *)other)->id);
}

static bool list_processes(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    g_auto(Page) page = {0};
    bool with_ended = false;
    if (!sandbox || !page_read(call, "processes", &page, error) ||
        !api_query_bool(call, "all", &with_ended, error))
        return false;
    g_autoptr(GPtrArray) infos = process_list(sandbox->id, with_ended, error);
    if (!infos)
        return false;
    g_ptr_array_sort(infos, compare_ids);
    json_t *items = json_array();
    for (guint i = 0; i < infos->len; i++) {
        const ProcessInfo *info = infos->pdata[i];
        if (!page.position || strcmp(info->id, page.position) > 0)
            json_array_append_new(items, process_to_json(info));
    }
    return page_respond(call, &page, items, "process_id");
}

static bool get_process(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    g_autoptr(ProcessInfo) info =
        sandbox ? process_get(sandbox->id, selector_of(call), error) : NULL;
    return api_respond(call, 200, process_to_json(info));
}

static bool respond_ok(ApiCall *call)
{
    return api_respond(call, 200, json_pack("{s:b}", "ok", true));
}

static bool kill_process(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    return sandbox && process_kill(sandbox->id, selector_of(call), error) && respond_ok(call);
}

static bool signal_process(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    int64_t signal = 0;
    return sandbox &&
           json_read_int(call->body, "signal", JSON_REQUIRED, 1, PROCESS_SIGNAL_MAX, &signal,
                         error) &&
           process_signal(sandbox->id, selector_of(call), (int)signal, SIGNAL_GROUP, error) &&
           respond_ok(call);
}

static bool attach_process(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    g_autoptr(ProcessInfo) info =
        sandbox ? process_get(sandbox->id, selector_of(call), error) : NULL;
    if (!info)
        return false;
    auto_json json_t *target = json_pack("{s:s}", "process_id", info->id);
    g_autoptr(Session) session =
        session_create(&call->caller, sandbox, &(SessionSpec){SESSION_PROCESS, target}, error);
    return api_respond(call, 201, api_command_to_json(session));
}

const Route process_routes[] = {
    {"GET", "/v1/sandboxes/{sandbox_id}/processes", list_processes, ROLE_MEMBER},
    {"GET", "/v1/sandboxes/{sandbox_id}/processes/{process_id}", get_process, ROLE_MEMBER},
    {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:kill", kill_process, ROLE_MEMBER},
    {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:signal", signal_process,
     ROLE_MEMBER, ROUTE_JSON},
    {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:attach", attach_process,
     ROLE_MEMBER},
    {0},
};
