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
