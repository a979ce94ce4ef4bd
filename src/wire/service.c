#include "wire/service.h"

#include <stdio.h>
#include <stdlib.h>

#define SIGNAL_MAX 64

void service_policy_put(FrameWriter *writer, const ServicePolicy *policy)
{
    frame_put_string(writer, policy->revision);
    frame_put_u32(writer, policy->flags);
    frame_put_u32(writer, policy->restart);
    frame_put_u32(writer, policy->max_restarts);
    frame_put_u32(writer, policy->stop_signal);
    frame_put_u64(writer, policy->stop_timeout_ms);
    const ServiceCheck *check = &policy->check;
    frame_put_strings(writer, check->arguments);
    frame_put_u64(writer, check->timeout_ms);
    frame_put_u64(writer, check->interval_ms);
    frame_put_u64(writer, check->start_period_ms);
    frame_put_u64(writer, check->start_interval_ms);
    frame_put_u32(writer, check->retries);
}

ServicePolicy service_policy_get(Frame *frame)
{
    ServicePolicy policy;
    policy.revision = frame_get_string(frame);
    policy.flags = frame_get_u32(frame);
    policy.restart = (RestartPolicy)frame_get_at_most(frame, RESTART_ALWAYS);
    policy.max_restarts = frame_get_u32(frame);
    policy.stop_signal = frame_get_at_most(frame, SIGNAL_MAX);
    policy.stop_timeout_ms = frame_get_u64(frame);
    ServiceCheck *check = &policy.check;
    check->arguments = frame_get_strings(frame, PROCESS_ARGUMENTS_MAX);
    check->timeout_ms = frame_get_u64(frame);
    check->interval_ms = frame_get_u64(frame);
    check->start_period_ms = frame_get_u64(frame);
    check->start_interval_ms = frame_get_u64(frame);
    check->retries = frame_get_u32(frame);
    return policy;
}

void service_policy_done(ServicePolicy *policy)
{
    free((void *)policy->check.arguments);
}

void service_status_put(FrameWriter *writer, const ServiceStatus *status)
{
    frame_put_string(writer, status->id);
    frame_put_u32(writer, status->state);
    frame_put_u32(writer, status->is_ready);
    frame_put_u32(writer, status->pid);
    frame_put_u32(writer, status->restarts);
    frame_put_u64(writer, (uint64_t)status->started_at);
    process_exit_put(writer, &status->last_exit);
    frame_put_string(writer, status->error);
    const Health *health = &status->health;
    frame_put_u32(writer, health->status);
    frame_put_u32(writer, health->failing_streak);
    frame_put_u64(writer, (uint64_t)health->checked_at);
    frame_put_u32(writer, health->exit_code);
    frame_put_string(writer, health->output);
}

void service_status_get(Frame *frame, ServiceStatus *ret)
{
    snprintf(ret->id, sizeof ret->id, "%s", frame_get_string(frame));
    ret->state = (ServiceState)frame_get_at_most(frame, SERVICE_EXITED);
    ret->is_ready = frame_get_at_most(frame, 1);
    ret->pid = frame_get_u32(frame);
    ret->restarts = frame_get_u32(frame);
    ret->started_at = process_time_get(frame);
    ret->last_exit = process_exit_get(frame);
    snprintf(ret->error, sizeof ret->error, "%s", frame_get_string(frame));
    Health *health = &ret->health;
    health->status = (HealthStatus)frame_get_at_most(frame, HEALTH_UNHEALTHY);
    health->failing_streak = frame_get_u32(frame);
    health->checked_at = process_time_get(frame);
    health->exit_code = frame_get_at_most(frame, UINT8_MAX);
    snprintf(health->output, sizeof health->output, "%s", frame_get_string(frame));
}
