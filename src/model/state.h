/* A sandbox's states, and the verbs that change them. */
#pragma once

#include "base/codec.h"

#include <stdbool.h>

typedef enum {
    STATE_NONE,
    /* Where a sandbox rests, from the most alive to the least. */
    STATE_RUNNING,
    STATE_PAUSED,
    STATE_SUSPENDED,
    STATE_STOPPED,
    STATE_FAILED, /* its worker no longer has it */
    STATE_DELETED,
    /* While an operation runs. */
    STATE_CREATING,
    STATE_STARTING,
    STATE_RESUMING,
    STATE_RESTORING,
    STATE_PAUSING,
    STATE_SUSPENDING,
    STATE_STOPPING,
    STATE_DELETING,
} SandboxState;

/* NULL and STATE_NONE stand for each other; an unknown name is STATE_NONE too. */
const char *state_name(SandboxState state);
SandboxState state_from_name(const char *name);
extern const FieldType field_state;
/* The resting state that `state` is, or leads to. */
SandboxState state_destination(SandboxState state);
/* Running or paused. */
bool state_has_vmm(SandboxState state);

/* What an operation does to a sandbox. */
typedef enum {
    VERB_NONE,
    VERB_CREATE,
    VERB_UPDATE,
    VERB_DELETE,
    VERB_PAUSE,
    VERB_SUSPEND,
    VERB_WAKE,
    VERB_RESUME,  /* as wake */
    VERB_RESTORE, /* as wake */
    VERB_START,
    VERB_STOP,
    VERB_KILL,
    VERB_CHECKPOINT,
    VERB_ROLLBACK,
    VERB_FORK,
    VERB_COMMIT,
} Verb;

/* NULL and VERB_NONE stand for each other; an unknown name is VERB_NONE too. */
const char *verb_name(Verb verb);
Verb verb_from_name(const char *name);
extern const FieldType field_verb; /* only decodes */
/* The state that a sandbox shows while `verb` acts on it, having rested in `settled`. */
SandboxState state_during(Verb verb, SandboxState settled);
