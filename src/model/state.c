#include "model/state.h"

#include <glib.h>

static const struct {
    const char *name;
    SandboxState destination;
} states[] = {
    [STATE_NONE] = {NULL, STATE_NONE},
    [STATE_RUNNING] = {"running", STATE_RUNNING},
    [STATE_PAUSED] = {"paused", STATE_PAUSED},
    [STATE_SUSPENDED] = {"suspended", STATE_SUSPENDED},
    [STATE_STOPPED] = {"stopped", STATE_STOPPED},
    [STATE_FAILED] = {"failed", STATE_FAILED},
    [STATE_DELETED] = {"deleted", STATE_DELETED},
    [STATE_CREATING] = {"creating", STATE_RUNNING},
    [STATE_STARTING] = {"starting", STATE_RUNNING},
    [STATE_RESUMING] = {"resuming", STATE_RUNNING},
    [STATE_RESTORING] = {"restoring", STATE_RUNNING},
    [STATE_PAUSING] = {"pausing", STATE_PAUSED},
    [STATE_SUSPENDING] = {"suspending", STATE_SUSPENDED},
    [STATE_STOPPING] = {"stopping", STATE_STOPPED},
    [STATE_DELETING] = {"deleting", STATE_DELETED},
};

const char *state_name(SandboxState state)
{
    return states[state].name;
}

SandboxState state_from_name(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(states); i++)
        if (g_strcmp0(states[i].name, name) == 0)
            return (SandboxState)i;
    return STATE_NONE;
}

SandboxState state_destination(SandboxState state)
{
    return states[state].destination;
}

bool state_has_vmm(SandboxState state)
{
    return state == STATE_RUNNING || state == STATE_PAUSED;
}

static const char *const verb_names[] = {
    [VERB_CREATE] = "create",     [VERB_UPDATE] = "update",   [VERB_DELETE] = "delete",
    [VERB_PAUSE] = "pause",       [VERB_SUSPEND] = "suspend", [VERB_WAKE] = "wake",
    [VERB_RESUME] = "resume",     [VERB_RESTORE] = "restore", [VERB_START] = "start",
    [VERB_STOP] = "stop",         [VERB_KILL] = "kill",       [VERB_CHECKPOINT] = "checkpoint",
    [VERB_ROLLBACK] = "rollback", [VERB_FORK] = "fork",       [VERB_COMMIT] = "commit",
};

const char *verb_name(Verb verb)
{
    return verb_names[verb];
}

Verb verb_from_name(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(verb_names); i++)
        if (g_strcmp0(verb_names[i], name) == 0)
            return (Verb)i;
    return VERB_NONE;
}

static SandboxState state_while_waking(SandboxState settled)
{
    if (settled == STATE_PAUSED)
        return STATE_RESUMING;
    return settled == STATE_SUSPENDED ? STATE_RESTORING : settled;
}

SandboxState state_during(Verb verb, SandboxState settled)
{
    switch (verb) {
    case VERB_DELETE:
        return settled == STATE_DELETED ? settled : STATE_DELETING;
    case VERB_PAUSE:
        return settled == STATE_RUNNING ? STATE_PAUSING : settled;
    case VERB_SUSPEND:
        return state_has_vmm(settled) ? STATE_SUSPENDING : settled;
    case VERB_WAKE:
    case VERB_RESUME:
    case VERB_RESTORE:
        return state_while_waking(settled);
    case VERB_START:
        return settled == STATE_STOPPED ? STATE_STARTING : state_while_waking(settled);
    case VERB_STOP:
    case VERB_KILL:
        return settled < STATE_STOPPED ? STATE_STOPPING : settled;
    case VERB_ROLLBACK:
        return settled <= STATE_STOPPED ? STATE_RESTORING : settled;
    default:
        return settled;
    }
}

static json_t *encode_state(const void *member)
{
    return json_string(state_name(*(const SandboxState *)member));
}

static void decode_state(json_t *value, void *member)
{
    *(SandboxState *)member = state_from_name(json_string_value(value));
}

static json_t *encode_verb(const void *member)
{
    return json_string(verb_name(*(const Verb *)member));
}

static void decode_verb(json_t *value, void *member)
{
    *(Verb *)member = verb_from_name(json_string_value(value));
}

const FieldType field_state = {encode_state, decode_state};
const FieldType field_verb = {encode_verb, decode_verb};
