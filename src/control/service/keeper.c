#include "control/service/keeper.h"

char *keeper_process_id(const char *name)
{
    return g_strconcat("svc_", name, NULL);
}

/* For g_free. It points into `array`, which may be NULL. */
static const char **words_of(const json_t *array)
{
    const char **words = g_new0(const char *, json_array_size(array) + 1);
    for (size_t i = 0; i < json_array_size(array); i++)
        words[i] = json_string_value(json_array_get(array, i));
    return words;
}

static const json_t *check_command_of(const ServiceSpec *spec)
{
    return spec->ready_command ? spec->ready_command : spec->health_check.command;
}

static Command command_of(const ServiceSpec *spec, const char **words)
{
    return (Command){.arguments = words,
                     .env = spec->env,
                     .user = spec->user,
                     .cwd = spec->cwd,
                     .has_stdin = spec->has_stdin,
                     .columns = spec->columns,
                     .rows = spec->rows,
                     .is_service = true};
}

bool keeper_check(const ServiceSpec *spec, GError **error)
{
    g_autofree const char **words = words_of(spec->command);
    g_autofree const char **check_words = words_of(check_command_of(spec));
    Command command = command_of(spec, words);
    return command_check(&command, error) &&
           (!check_words[0] || command_check(&(Command){.arguments = check_words}, error));
}

static uint64_t in_milliseconds(int64_t duration)
{
    return (uint64_t)(duration / MILLISECONDS(1));
}

static ServiceCheck check_of(const ServiceSpec *spec, const char **words)
{
    const HealthCheck *health = &spec->health_check;
    if (spec->ready_command)
        return (ServiceCheck){words, in_milliseconds(SERVICE_READY_TIMEOUT)};
    return (ServiceCheck){words,
                          in_milliseconds(health->timeout),
                          in_milliseconds(health->interval),
                          in_milliseconds(health->start_period),
                          in_milliseconds(health->start_interval),
                          (uint32_t)health->retries};
}

bool keeper_put(const char *sandbox_id, const ServiceSpec *spec, KeepOptions options,
                GError **error)
{
    g_autofree char *id = keeper_process_id(spec->name);
    g_autofree const char **words = words_of(spec->command);
    g_autofree const char **check_words = words_of(check_command_of(spec));
    ServicePolicy policy = {spec->revision,
                            (options.must_start ? SERVICE_MUST_START : 0) |
                                (spec->awaits_reader ? SERVICE_AWAITS_READER : 0),
                            service_restart_policy(spec),
                            (uint32_t)spec->max_restarts,
                            (uint32_t)spec->stop_signal,
                            in_milliseconds(spec->stop_timeout),
                            check_of(spec, check_words)};
    Command command = command_of(spec, words);
    command.id = id;
    command.policy = &policy;
    command.build_env = options.build_env;
    return command_start_detached(sandbox_id, &command, NULL, error);
}

bool keeper_order(const char *sandbox_id, const char *process_id, ServiceOrder order,
                  StopOptions options, GError **error)
{
    g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_COMMAND, error);
    if (!call)
        return false;
    FrameWriter *request = agent_begin(call, REQUEST_SERVICE_ORDER);
    frame_put_string(request, process_id);
    frame_put_u32(request, order);
    frame_put_u32(request, (uint32_t)options.signal);
    frame_put_u32(request, (uint32_t)in_milliseconds(options.timeout));
    Frame reply;
    return agent_receive(call, &reply, deadline_in(options.timeout + AGENT_REPLY_TIMEOUT), error) &&
           (reply.type == REPLY_OK || agent_fail_protocol(error));
}

GArray *keeper_statuses(const char *sandbox_id, const char *name, int64_t patience, GError **error)
{
    g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_PROBE, error);
    if (!call)
        return NULL;
    g_autofree char *id = name ? keeper_process_id(name) : NULL;
    FrameWriter *request = agent_begin(call, REQUEST_SERVICES);
    frame_put_string(request, id);
    frame_put_u32(request, (uint32_t)in_milliseconds(patience));

    g_autoptr(GArray) statuses = g_array_new(false, true, sizeof(ServiceStatus));
    Deadline deadline = deadline_in(patience + AGENT_REPLY_TIMEOUT);
    for (Frame frame; agent_receive(call, &frame, deadline, error);) {
        if (frame.type == REPLY_OK)
            return g_steal_pointer(&statuses);
        frame.is_bad = frame.type != REPLY_SERVICE || statuses->len == SERVICES_MAX;
        g_array_set_size(statuses, statuses->len + 1);
        service_status_get(&frame, &g_array_index(statuses, ServiceStatus, statuses->len - 1));
        if (!agent_check(&frame, error))
            break;
    }
    return NULL;
}

const ServiceStatus *keeper_find_status(const GArray *statuses, const char *name)
{
    g_autofree char *id = keeper_process_id(name);
    for (guint i = 0; statuses && i < statuses->len; i++)
        if (g_str_equal(g_array_index(statuses, ServiceStatus, i).id, id))
            return &g_array_index(statuses, ServiceStatus, i);
    return NULL;
}

bool keeper_is_too_old(const GError *error)
{
    return error && g_strcmp0(error_detail(error, "errno"), "ENOSYS") == 0;
}
