/* The rules in force, and every TCP connection and UDP mapping of the guest.
 *
 * A flow is decided, and gets its upstream socket, under the lock that a change of rules takes.
 * So it is either decided by the new rules, or is there to be cut when they arrive. */
#pragma once

#include "base/stream.h"
#include "gateway/net/audit.h"
#include "model/network/host_name.h"
#include "model/network/verdict.h"

#define FLOWS_MAX_TCP 512
#define FLOWS_MAX_UDP 128

/* Only its own thread, or that thread's fiber, uses a flow. */
typedef struct {
    Address dialled;
    Stream *guest;             /* NULL for UDP */
    Stream *upstream;          /* may be NULL */
    const char *protocol;      /* for records */
    bool is_upstream_verified; /* by a TLS handshake; cleared when the upstream goes */
    /* The last decision; changed only by the functions here. */
    EgressRoute route;
    Verdict verdict;
    NetworkRules rules;

    /* The rest belongs to flow.c. */
    char name[HOST_NAME_MAX_LENGTH + 1];
    Address peer;
    bool has_peer, is_opaque, is_cut, was_denied, is_recorded;
    GList link;
} Flow;

/* Until the first call, the rules deny everything. Cuts the flows that the new ones forbid. */
void flows_set_rules(const NetworkRules *rules);
NetworkRules flows_get_rules(void);
/* The counters of sandbox.network_stats. */
json_t *flows_stats(void);
void flows_count_bytes(uint64_t count);

/* Takes `guest`, which is NULL for UDP. Past the cap it records a denial and returns NULL. */
Flow *flow_open(Stream *guest, const Address *dialled, int port);
void flow_close(Flow *flow);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Flow, flow_close)
/* Makes the close a reset, so that the guest cannot take it for a clean end. */
void flow_reset(Flow *flow);

/* Sets route, verdict and rules for the name that the guest gave, which may be NULL. Drops an
 * upstream that leads elsewhere. Returns verdict.is_allowed. */
bool flow_decide(Flow *flow, const char *name);
/* Makes the verdict a denial for a reason that no policy can lift. */
void flow_overrule(Flow *flow, const char *reason);
/* Says that the requests in the flow go unread, so that any name may be among them. */
void flow_mark_opaque(Flow *flow);

/* Gets an upstream for an allowed flow, unless it has one, and records the allow. A failure is
 * recorded too. If the dialer denies it, that becomes the verdict, for the caller to record. */
bool flow_connect(Flow *flow, GError **error);
void flow_disconnect(Flow *flow);

/* An event with the flow's protocol, destination and verdict. */
AuditEvent flow_event(const Flow *flow, AuditKind kind);
/* `detail` may be NULL. */
void flow_record_denial(Flow *flow, const char *detail);
void flow_record_failure(const Flow *flow, const char *reason, const GError *error);
