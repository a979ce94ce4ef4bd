/* What a caller asks of a new sandbox. Each front end parses into this, and it is checked once. */
#pragma once

#include "model/fields.h"
#include "model/idle_policy.h"

/* E2B's timeout; control/sandbox/clocks.h says when it counts. All zeros: it never expires. */
typedef struct {
    int64_t lifetime;
    SandboxState target; /* suspended, stopped or deleted */
    int64_t retention;   /* how long it is kept once it has been put to rest; 0 for ever */
} Expiry;

/* All but `template` is optional. */
typedef struct {
    /* These never change. */
    const char *template; /* a reference or a snapshot's id */
    const char *runtime;  /* its full name */
    const char *name;
    const char *workdir; /* of commands, in place of the template's */
    int64_t ttl; /* it is deleted this long after its create, in any state; forks get the same */
    json_t *volume_mounts;      /* see mount.h */
    const char *volume_storage; /* where those volumes lie; set when it is admitted */
    /* These are sealed, or change later, and so have columns of their own. */
    json_t *env, *metadata;
    Shape resources;
    const IdlePolicy *idle_policy;
    json_t *network_policy;
    Expiry expiry; /* its forks get the same, afresh */
    /* Only in a create, in the native API's form. */
    json_t *services;
    bool keeps_services_running; /* those in the template's memory are not restarted to get `env` */
    json_t *networks;
} SandboxSpec;

/* Of the members that never change. The store and the worker get whatever is listed in it. */
extern const Codec sandbox_spec_codec;

/* Reads a create in the native API's form. `template` may be absent if it is set already.
 * `idle_policy` is where the spec's comes to lie. */
bool sandbox_spec_read(const json_t *body, SandboxSpec *spec, IdlePolicy *idle_policy,
                       GError **error);
/* The limits. The network policy has a check of its own, which needs the operator's settings. */
bool sandbox_spec_check(const SandboxSpec *spec, GError **error);

/* A duration of whole seconds, as `idle_timeout` is. */
bool idle_timeout_read(const json_t *body, const char *key, JsonNeed need, int64_t *ret,
                       GError **error);
