/* The audit log: egress decisions, credential use and management calls, for each organization.
 *
 * A record is one of rpc/egress_methods.h, or that of a call: {record_id, time, kind: "call",
 * user_id, key_id} and what the front end tells. When read, it has `sequence` and `hash` too. */
#pragma once

#include "base/config.h"
#include "control/audit/chain.h"
#include "control/tenancy/auth.h"

extern const Setting audit_settings[];

bool audit_start(GError **error);

/* A call's record. `facts` is an object such as {method, path, [status], [sandbox_id]} that holds
 * no secret. */
typedef struct {
    const Caller *caller;
    const char *id; /* from audit_call_id_new */
    json_t *facts;
} AuditCall;

char *audit_call_id_new(void);
/* Makes the record survive a power cut: with the thread's transaction, or else with a sync that it
 * shares with other writers. The log gets this version only if the process dies before it has
 * written the one from audit_note_call, which must follow. */
bool audit_save_call(const AuditCall *call, GError **error);
/* Never waits for the store: calls join the log moments later, many at a time. */
void audit_note_call(const AuditCall *call);
/* Writes the calls that have been noted. */
bool audit_flush(GError **error);
/* API_AUDIT_APPEND. */
bool audit_store_egress(const char *node_id, const json_t *records, GError **error);

typedef struct {
    const char *sandbox_id, *kind; /* NULL for any */
    bool is_newest_first;
    int64_t position; /* the sequence number to go on from, or 0 */
    int64_t limit;
    const char *credential_id; /* a valid id, or NULL for any */
} AuditQuery;

/* Fetches what is still on its way from the sandbox's worker, if that can be reached; with NULL,
 * only this process's calls. */
bool audit_catch_up(const Caller *caller, const char *sandbox_id, GError **error);
json_t *audit_list(const Caller *caller, const AuditQuery *query, GError **error);

/* Applies the retention settings. */
bool audit_prune(GError **error);
