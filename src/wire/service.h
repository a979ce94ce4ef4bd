/* The parts of the frames about services: processes that the agent starts again, and checks. */
#pragma once

#include "wire/process.h"

#define SERVICES_MAX 32
#define SERVICE_TEXT_MAX 4096 /* of a check's output, or of why a start failed */

typedef enum {
    RESTART_NEVER,
    RESTART_ON_FAILURE,
    RESTART_ALWAYS,
} RestartPolicy;

/* A command that tells how the service is. It runs with the service's user and variables. */
typedef struct {
    const char **arguments; /* empty or NULL for no check */
    uint64_t timeout_ms;
    /* With 0 it is a readiness check: it is repeated quickly until it succeeds once. Otherwise it
     * is a health check, and these mean what they do in Docker. */
    uint64_t interval_ms;
    uint64_t start_period_ms, start_interval_ms;
    uint32_t retries;
} ServiceCheck;

enum {
    SERVICE_MUST_START = 1 << 0, /* if its program cannot run at first, refuse it */
    SERVICE_AWAITS_READER =
        1 << 1, /* after a start, it is slowed for a while rather than lose output */
    SERVICE_KNOWN_FLAGS = (1 << 2) - 1,
};

typedef struct {
    const char *revision; /* a service that runs with another one is replaced */
    uint32_t flags;
    RestartPolicy restart;
    uint32_t max_restarts; /* 0 for no limit */
    uint32_t stop_signal;
    uint64_t stop_timeout_ms;
    ServiceCheck check;
} ServicePolicy;

void service_policy_put(FrameWriter *writer, const ServicePolicy *policy);
/* As spawn_spec_get. */
ServicePolicy service_policy_get(Frame *frame);
void service_policy_done(ServicePolicy *policy);

typedef enum {
    ORDER_NONE,
    ORDER_STOP,
    ORDER_RESTART,
    ORDER_REMOVE,
} ServiceOrder;

typedef enum {
    SERVICE_RUNNING,
    SERVICE_RESTARTING, /* it waits for its next start */
    SERVICE_EXITED,
} ServiceState;

typedef enum {
    HEALTH_NONE,
    HEALTH_STARTING,
    HEALTH_HEALTHY,
    HEALTH_UNHEALTHY,
} HealthStatus;

typedef struct {
    HealthStatus status;
    uint32_t failing_streak;
    /* Of the last check; `checked_at` is 0 before the first. */
    int64_t checked_at;
    uint32_t exit_code;
    char output[SERVICE_TEXT_MAX + 1];
} Health;

typedef struct {
    char id[PROCESS_ID_MAX + 1];
    ServiceState state;
    bool is_ready;
    uint32_t pid, restarts;
    int64_t started_at;
    ProcessExit last_exit;
    char error[SERVICE_TEXT_MAX + 1]; /* why its last start failed, or empty */
    Health health;
} ServiceStatus;

void service_status_put(FrameWriter *writer, const ServiceStatus *status);
/* Values that are out of range make the frame bad. Texts are cut, and may not be UTF-8. */
void service_status_get(Frame *frame, ServiceStatus *ret);
