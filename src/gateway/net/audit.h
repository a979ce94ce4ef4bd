/* Writes the gateway's decisions to its spool, where they wait for the dialer.
 *
 * An event is written before its traffic passes. Equal events in the same second are counted, and
 * written as one more record. Distinct ones are rationed: past the ration, traffic waits, and
 * denials are only counted. */
#pragma once

#include "model/network/address.h"

#include <stdbool.h>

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
    const char *detail, *method, *path, *credential_id;
} AuditEvent;

/* Takes `fd`, and closes the spool before it. */
void audit_set_spool(int fd);
/* False while records cannot be kept. */
bool audit_is_working(void);
/* If this returns false, the traffic must not pass. A denial or a failure never blocks. */
bool audit_record(const AuditEvent *event);
/* Writes what has only been counted. */
void audit_settle(void);
/* Settles, and replaces a spool that is full. Returns true if it should be called again. */
bool audit_do_chores(void);
