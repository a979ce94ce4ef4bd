/* What happens to a sandbox that nobody uses, and what wakes it: the API's `auto_lifecycle`. */
#pragma once

#include "base/json.h"
#include "model/state.h"

#define IDLE_STAGES_MAX 100

typedef enum {
    IDLE_CLOCK_ACCESS,  /* since the last access or command */
    IDLE_CLOCK_COMMAND, /* since the last command */
    IDLE_CLOCK_GUEST,   /* since the last of those, or of the guest's own work */
    IDLE_CLOCK_COUNT,
} IdleClock;

typedef struct {
    IdleClock clock;
    int64_t after;
    SandboxState target; /* paused, suspended, stopped or deleted; STATE_NONE does nothing */
} IdleStage;

/* All zeros: nothing happens, and nothing wakes it. */
typedef struct {
    bool wakes_on_access, wakes_on_command;
    int64_t max_guest_extension; /* 0 if not given */
    size_t stage_count;
    IdleStage stages[IDLE_STAGES_MAX];
} IdlePolicy;

/* Suspends after six idle hours, and does not wake. */
IdlePolicy idle_policy_default(void);
/* One stage on the access clock. One that suspends also wakes on access. */
IdlePolicy idle_policy_simple(int64_t timeout, SandboxState target);
/* True for one stage on the access clock that suspends or deletes. */
bool idle_policy_is_simple(const IdlePolicy *policy);

bool idle_policy_parse(const json_t *json, IdlePolicy *ret, GError **error);
json_t *idle_policy_to_json(const IdlePolicy *policy);
/* "none", "pause", "suspend", "stop" or "delete". */
const char *idle_action_name(SandboxState target);

typedef struct {
    int64_t time;
    SandboxState target; /* STATE_NONE if no stage is left */
} IdleStep;

/* For a sandbox resting in `state`, whose clocks started at `since`: the furthest stage that is due
 * at `now`, or else the next one. */
IdleStep idle_policy_step(const IdlePolicy *policy, SandboxState state,
                          const int64_t since[IDLE_CLOCK_COUNT], int64_t now);
