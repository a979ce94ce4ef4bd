/* The credential store. Values go in here, and come out only through lease.h.
 *
 * A credential is a row of {id, name, scope, owner_id, version, allowed_hosts_json, rate_requests,
 * rate_period, goes_to_forks, metadata_json, created_by, created_at, updated_at}. A caller sees
 * those of the organization and of its sandboxes, and their own; an admin sees other users' too.
 *
 * A name finds the narrowest credential that has it. It never falls back to a wider one, which may
 * permit more: `narrowed_names` remembers that a narrower one was deleted, or left in a parent. */
#pragma once

#include "control/sandbox/sandbox.h"
#include "model/network/policy.h"

#define CREDENTIAL_HOSTS_MAX 64
#define CREDENTIAL_RATE_MAX 100000

typedef enum {
    SCOPE_ORGANIZATION,
    SCOPE_USER,    /* for the sandboxes that the caller makes */
    SCOPE_SANDBOX, /* it is deleted with the sandbox */
} CredentialScope;

extern const char *const credential_scope_names[]; /* NULL-terminated */

typedef struct {
    const char *name, *value;
    const json_t *allowed_hosts; /* names and wildcards; they can never be changed */
    /* The rest is optional. */
    bool binds_later; /* it has no hosts, so it goes nowhere, until credential_bind */
    CredentialScope scope;
    const char *sandbox_id;             /* for SCOPE_SANDBOX */
    bool goes_to_forks;                 /* likewise: each fork that the caller makes gets a copy */
    int64_t rate_requests, rate_period; /* at most so many uses in any such time */
    const json_t *metadata;
} CredentialSpec;

/* A name that its owner has already is ERROR_CONFLICT. */
json_t *credential_create(const Caller *caller, const CredentialSpec *spec, GError **error);
json_t *credential_get(const Caller *caller, const char *id, GError **error);
/* Newest first. `name` and `before_id` may be NULL. */
json_t *credential_list(const Caller *caller, const char *name, const char *before_id,
                        int64_t limit, GError **error);

/* These two are for whoever stored it, and for admins. They apply to its copies too. `metadata` may
 * be NULL, to keep it. */
json_t *credential_rotate(const Caller *caller, const char *id, const char *value,
                          const json_t *metadata, GError **error);
bool credential_delete(const Caller *caller, const char *id, GError **error);
/* For a rule that is to send it to `hosts`. One that has no hosts yet takes these for good, which
 * needs the same right. One that has others is ERROR_FORBIDDEN. Inside a transaction. */
bool credential_bind(const Caller *caller, const char *id, const json_t *hosts, GError **error);
/* For one with a rate limit, whose period this is. Past the limit it is ERROR_RATE_LIMITED. */
bool credential_count_use(const char *id, int64_t period, GError **error);
bool credential_hosts_cover(const json_t *allowed_hosts, const char *host);

/* In the transaction that makes the child of a fork that `user_id` has asked for. */
bool credential_note_fork(const Sandbox *parent, const char *child_id, const char *user_id,
                          GError **error);
/* In the transaction that changes a sandbox's policy. A name that the policy begins to use is not
 * narrowed by what was deleted before. */
bool credential_note_policy(const char *sandbox_id, const NetworkPolicy *before,
                            const NetworkPolicy *after, GError **error);

/* In the transaction that deletes it. */
bool credential_delete_of_sandbox(const char *sandbox_id, GError **error);
