/* The rules in force, and every TCP connection and UDP mapping of the guest.
 *
 * A change of rules marks the flows that it forbids as cut, and wakes every flow's task. A task
 * looks at `is_cut` first in each run, so no byte moves under rules that are gone. */
#pragma once

#include "gateway/net/audit.h"
#include "gateway/net/transport.h"
#include "gateway/net/uplink.h"
#include "model/network/host_name.h"
#include "model/network/verdict.h"

#define FLOWS_MAX_TCP 512
#define FLOWS_MAX_UDP 128
#define FLOWS_MAX_UPSTREAMS 1024

typedef struct {
    Task *task;
    Address dialled;
    Transport *guest;     /* NULL for UDP */
    const char *protocol; /* for records */
    bool is_cut;          /* its task must close it */
    bool was_denied;
    bool is_to_peer;     /* no rule applies: the api decides when it is dialled */
    bool reads_requests; /* each request in it is decided by itself */
    /* The last decision; changed only by the functions here. */
    EgressRoute route;
    Verdict verdict;
    NetworkRules rules;

    /* The rest belongs to flow.c. */
    char name[HOST_NAME_MAX_LENGTH + 1];
    GQueue upstreams;
    bool is_opaque;
    GList link;
} Flow;

/* A socket to where its flow leads. */
typedef struct {
    Flow *flow;
    Transport *transport; /* NULL until it is connected */
    bool is_stale;        /* the flow has been decided anew, and no longer leads there */

    /* The rest belongs to flow.c. */
    Call *dial;
    Address peer;
    bool has_peer, is_recorded;
    GList link;
} Upstream;

/* Until the first call, the rules deny everything. */
void flows_set_rules(const NetworkRules *rules);
const NetworkRules *flows_rules(void);
/* Wakes the task of every flow. */
void flows_wake(void);
/* The counters of sandbox.network_stats. */
json_t *flows_stats(void);
void flows_count_bytes(uint64_t count);

/* Takes `guest_fd`, which is -1 for UDP. Past the cap it records a denial and returns NULL. */
Flow *flow_open(Task *task, int guest_fd, const Address *dialled, int port);
/* Its upstreams must have been freed. */
void flow_close(Flow *flow);

/* Normalises an SNI, or a Host without its port. An address or a single label is no fault, but
 * matches no domain rule: then *ret_name is NULL. */
bool flow_read_name(const char *text, size_t size, char **ret_name, GError **error);
/* Sets route, verdict and rules for the name that the guest gave, which may be NULL. Returns
 * verdict.is_allowed. */
bool flow_decide(Flow *flow, const char *name);
/* The same for a flow that has given no name, but SSH's greeting. */
bool flow_decide_as_ssh(Flow *flow);
/* If it has dialled a peer's address, allows it as far as the dial, and returns true. */
bool flow_decide_as_peer(Flow *flow);
/* Decides it again, for the same name, if the rules have changed. Returns true if they have. */
bool flow_refresh(Flow *flow);
/* Records that a change of rules forbids it, and has its task close it. */
void flow_cut(Flow *flow, const char *rule);
/* Makes the verdict a denial. */
void flow_overrule(Flow *flow, const char *rule, const char *reason);
/* Says that the requests in the flow go unread, so that any name may be among them. */
void flow_mark_opaque(Flow *flow);
/* Its name, or else its address. */
const char *flow_host(const Flow *flow, char buffer[ADDRESS_TEXT_SIZE]);

/* An event with the flow's protocol, destination and verdict. `upstream` may be NULL. */
AuditEvent flow_event(const Flow *flow, const Upstream *upstream, AuditKind kind);
/* `detail` may be NULL. */
void flow_record_denial(Flow *flow, const char *detail);
void flow_record_failure(const Flow *flow, const Upstream *upstream, const char *reason,
                         const char *detail);

Upstream *upstream_new(Flow *flow);
void upstream_free(Upstream *upstream);
/* Connects it, unless it is, and records the allow. The flow must be allowed. A denial is
 * ERROR_FORBIDDEN with the details `rule` and `reason`, for the caller to record. Any other failure
 * has been recorded. */
Progress upstream_connect(Upstream *upstream, GError **error);
/* Makes such a denial the flow's verdict. Returns false for any other failure. */
bool flow_adopt_denial(Flow *flow, const GError *error);
