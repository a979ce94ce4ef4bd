/* Requests about services to the agent that keeps them. service.h has those that a sandbox should
 * have. An agent that is older than services refuses each with errno=ENOSYS. */
#pragma once

#include "control/guest/command.h"
#include "model/service.h"

/* The id of its process, for all of process.h. */
char *keeper_process_id(const char *name);

/* The limits on its commands. */
bool keeper_check(const ServiceSpec *spec, GError **error);

typedef struct {
    bool must_start;         /* a program that cannot run is an error, as it is for a command */
    const json_t *build_env; /* as in a Command */
} KeepOptions;

/* Starts it, unless the guest has that revision already. That one gets the sandbox's present
 * variables at its next start. */
bool keeper_put(const char *sandbox_id, const ServiceSpec *spec, KeepOptions options,
                GError **error);

typedef struct {
    int64_t signal;  /* 0 for the service's own */
    int64_t timeout; /* after which it is killed */
} StopOptions;

/* Returns once that is done. A service that the guest lacks is no error. */
bool keeper_order(const char *sandbox_id, const char *process_id, ServiceOrder order,
                  StopOptions options, GError **error);

/* Of ServiceStatus: all, or only the one with this name. For that one it waits up to `patience`
 * until it is ready, unhealthy or over. This is no activity, and wakes nothing. */
GArray *keeper_statuses(const char *sandbox_id, const char *name, int64_t patience, GError **error);
/* NULL if it is not among them, or they are NULL. */
const ServiceStatus *keeper_find_status(const GArray *statuses, const char *name);

bool keeper_is_too_old(const GError *error);
