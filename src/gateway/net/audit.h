/* Writes the gateway's decisions to its spool, where they wait for the dialer.
 *
 * An event is written before its traffic passes. Equal events in the same second are counted, and
 * written as one more record. Distinct ones are rationed: past the ration, traffic waits, and
 * denials are only counted. The use of a secret is also synced first; uses that are ready in one
 * turn of the loop share the sync. */
#pragma once

#include "gateway/net/loop.h"
#include "model/network/address.h"

typedef enum {
    AUDIT_ALLOW,
    AUDIT_INJECT,
    AUDIT_DENY,
    AUDIT_FAIL,
} AuditKind;

/* The fields of a Record (rpc/egress_methods.h). Those from `host` on may be NULL or 0. */
typedef struct {
    AuditKind kind;
    const char *protocol, *rule, *reason;
    const char *host;
    const Address *address;
    int port;
    const char *detail, *method, *path,
        *credential_id; /* the path may have a query, which is left out */
    const char *action, *refs;
} AuditEvent;

/* Takes `fd`, and closes the spool before it. With -1 it asks the dialer, if it needs a spool. */
void audit_set_spool(int fd);
/* False while records cannot be kept. */
bool audit_is_working(void);
/* For a denial or a failure. */
void audit_record(const AuditEvent *event);
/* For an allow or an injection. Its traffic may pass only after PROGRESS_DONE. */
Progress audit_record_passing(const AuditEvent *event, Task *task);
/* Writes what has only been counted. */
void audit_settle(void);
