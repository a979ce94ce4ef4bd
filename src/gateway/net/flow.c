#include "gateway/net/flow.h"

#include "base/cleanup.h"
#include "gateway/net/chores.h"
#include "gateway/net/names.h"
#include "gateway/net/uplink.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

static GMutex lock;
static NetworkRules current;
static GQueue tcp_flows, udp_flows;
static int64_t total_count, denied_count;
static _Atomic uint64_t closed_bytes;

static const NetworkRules *current_rules(void)
{
    if (!current.policy)
        current = (NetworkRules){network_site_from_json(NULL, NULL),
                                 network_policy_from_json(NULL, NULL, NULL)};
    return &current;
}

NetworkRules flows_get_rules(void)
{
    SCOPE_LOCK(&lock);
    return network_rules_copy(current_rules());
}

static void reset_on_close(const Stream *stream)
{
    setsockopt(stream_fd(stream), SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
               sizeof(struct linger));
}

static bool loses_credential(const Flow *flow)
{
    const GPtrArray *rules = flow->rules.policy->credential_rules;
    for (size_t i = 0; flow->verdict.is_intercepted && i < rules->len; i++) {
        const CredentialRule *rule = rules->pdata[i];
        if (rule->port == flow->route.port && g_str_equal(rule->host, flow->name) &&
            !network_policy_has_credential_rule(current.policy, rule))
            return true;
    }
    return false;
}

static Verdict policy_changed(void)
{
    return (Verdict){.rule = "platform", .reason = "policy_changed"};
}

/* Besides a denial, a flow ends if it could not have begun in the same way under the new rules. */
static Verdict review(const Flow *flow)
{
    Verdict verdict = verdict_for_route(&current, &flow->route);
    if (!verdict.is_allowed)
        return verdict;
    if (verdict.is_by_name != flow->verdict.is_by_name ||
        (verdict.is_intercepted && !flow->verdict.is_intercepted) || loses_credential(flow) ||
        (flow->is_opaque && !verdict_may_leave_unread(&current, &flow->route, &verdict)))
        return policy_changed();
    return flow->has_peer ? verdict_for_peer(&current, &flow->peer, flow->route.port, false)
                          : verdict;
}

static void cut_if_forbidden(void *data, G_GNUC_UNUSED void *unused)
{
    Flow *flow = data;
    if (flow->is_cut || !flow->verdict.is_allowed)
        return;
    Verdict verdict = review(flow);
    if (verdict.is_allowed)
        return;
    flow->is_cut = true;
    if (flow->upstream) {
        reset_on_close(flow->upstream);
        stream_abort(flow->upstream);
    }
    if (flow->guest) {
        reset_on_close(flow->guest);
        stream_abort(flow->guest);
    }
    audit_record(&(AuditEvent){AUDIT_DENY, flow->guest ? "tcp" : "udp", verdict.rule,
                               "policy_changed", flow->route.name, flow->route.address,
                               flow->route.port});
}

void flows_set_rules(const NetworkRules *rules)
{
    SCOPE_LOCK(&lock);
    network_rules_clear(&current);
    current = network_rules_copy(rules);
    g_queue_foreach(&tcp_flows, cut_if_forbidden, NULL);
    g_queue_foreach(&udp_flows, cut_if_forbidden, NULL);
}

void flows_count_bytes(uint64_t count)
{
    closed_bytes += count;
}

static uint64_t bytes_of(const Flow *flow)
{
    struct tcp_info info = {0};
    if (flow->upstream && flow->guest)
        getsockopt(stream_fd(flow->upstream), IPPROTO_TCP, TCP_INFO, &info,
                   &(socklen_t){sizeof info});
    return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}

json_t *flows_stats(void)
{
    SCOPE_LOCK(&lock);
    uint64_t bytes = closed_bytes;
    for (const GList *link = tcp_flows.head; link; link = link->next)
        bytes += bytes_of(link->data);
    return json_pack("{s:i, s:I, s:I, s:i, s:I}", "tcp_active_connections", (int)tcp_flows.length,
                     "tcp_total_connections", (json_int_t)total_count, "tcp_denied_connections",
                     (json_int_t)denied_count, "udp_active_mappings", (int)udp_flows.length,
                     "bytes_forwarded", (json_int_t)bytes);
}

static GQueue *queue_of(const Flow *flow)
{
    return flow->guest ? &tcp_flows : &udp_flows;
}

Flow *flow_open(Stream *guest, const Address *dialled, int port)
{
    g_autoptr(Flow) flow = g_new(Flow, 1);
    *flow = (Flow){*dialled, guest, .protocol = guest ? "tcp" : "udp", .link = {flow},
                   .route = {.port = port, .is_udp = !guest}};
    g_mutex_lock(&lock);
    total_count += guest != NULL;
    g_queue_push_tail_link(queue_of(flow), &flow->link);
    bool has_room = queue_of(flow)->length <= (guest ? FLOWS_MAX_TCP : FLOWS_MAX_UDP);
    g_mutex_unlock(&lock);
    if (has_room)
        return g_steal_pointer(&flow);
    flow_decide(flow, NULL);
    flow_overrule(flow, "too_many_connections");
    flow_record_denial(flow, NULL);
    flow_reset(flow);
    return NULL;
}

void flow_close(Flow *flow)
{
    if (!flow)
        return;
    flow_disconnect(flow);
    g_mutex_lock(&lock);
    g_queue_unlink(queue_of(flow), &flow->link);
    denied_count += flow->guest && flow->was_denied;
    g_mutex_unlock(&lock);
    stream_free(flow->guest);
    network_rules_clear(&flow->rules);
    g_free(flow);
    chores_request();
}

void flow_reset(Flow *flow)
{
    if (flow->guest)
        reset_on_close(flow->guest);
}

static Stream *take_upstream(Flow *flow)
{
    closed_bytes += bytes_of(flow);
    flow->has_peer = flow->is_recorded = flow->is_upstream_verified = false;
    return g_steal_pointer(&flow->upstream);
}

void flow_disconnect(Flow *flow)
{
    g_mutex_lock(&lock);
    g_autoptr(Stream) upstream = take_upstream(flow);
    g_mutex_unlock(&lock);
}

static void set_route(Flow *flow, const char *name)
{
    bool is_synthetic = names_is_synthetic(&flow->dialled);
    const char *implied = is_synthetic ? names_find(&flow->dialled) : NULL;
    const char *chosen = name ? name : implied;
    g_strlcpy(flow->name, chosen ? chosen : "", sizeof flow->name);
    flow->route.name = chosen ? flow->name : NULL;
    flow->route.is_unnamed = !name;
    /* One that was never given out is judged as what it is: a reserved address. */
    flow->route.address = implied ? NULL : &flow->dialled;
}

/* A verdict depends on the rules and the route alone, and a connection's requests repeat both. */
static bool is_allowed_already(const Flow *flow, const char *name)
{
    return flow->verdict.is_allowed && !flow->is_cut && flow->rules.policy == current.policy &&
           flow->rules.site == current.site && name && !flow->route.is_unnamed &&
           g_str_equal(name, flow->name);
}

bool flow_decide(Flow *flow, const char *name)
{
    g_autoptr(Stream) dropped = NULL;
    SCOPE_LOCK(&lock);
    if (is_allowed_already(flow, name))
        return true;
    char last_name[sizeof flow->name];
    g_strlcpy(last_name, flow->name, sizeof last_name);
    bool was_by_name = flow->verdict.is_by_name;
    set_route(flow, name);
    network_rules_clear(&flow->rules);
    flow->rules = network_rules_copy(current_rules());
    flow->verdict = flow->is_cut ? policy_changed() : verdict_for_route(&current, &flow->route);

    bool is_same_name = g_str_equal(last_name, flow->name);
    flow->is_recorded &= is_same_name;
    if (!flow->verdict.is_allowed || flow->verdict.is_by_name != was_by_name ||
        (was_by_name && !is_same_name))
        dropped = take_upstream(flow);
    return flow->verdict.is_allowed;
}

static void set_denial(Flow *flow, const char *rule, const char *reason)
{
    SCOPE_LOCK(&lock);
    flow->verdict.is_allowed = false;
    flow->verdict.reason = reason;
    g_strlcpy(flow->verdict.rule, rule, sizeof flow->verdict.rule);
}

void flow_overrule(Flow *flow, const char *reason)
{
    set_denial(flow, "platform", reason);
    flow_disconnect(flow);
}

void flow_mark_opaque(Flow *flow)
{
    SCOPE_LOCK(&lock);
    flow->is_opaque = true;
    cut_if_forbidden(flow, NULL);
}

static bool adopt_upstream(Flow *flow, int fd, const char *peer, GError **error)
{
    SCOPE_LOCK(&lock);
    flow->upstream = stream_new(fd);
    flow->has_peer = peer && address_parse(peer, &flow->peer);
    cut_if_forbidden(flow, NULL);
    return !flow->is_cut || fail(error, ERROR_CLOSED, "the network policy has changed");
}

static bool dial(Flow *flow, GError **error)
{
    const EgressRoute *route = &flow->route;
    char text[ADDRESS_TEXT_SIZE];
    json_t *params = json_pack("{s:s*, s:s*, s:i, s:b, s:b, s:b}", "name", route->name, "address",
                               route->address ? address_format(route->address, text) : NULL, "port",
                               route->port, "is_udp", route->is_udp, "is_unnamed",
                               route->is_unnamed, "is_by_name", flow->verdict.is_by_name);
    g_autoptr(GError) cause = NULL;
    int fd = -1;
    auto_json json_t *result = uplink_call(DIALER_DIAL, params, &fd, &cause);
    if (result && fd >= 0)
        return adopt_upstream(flow, fd, json_get_string(result, "address"), error);
    if (result)
        error_set(&cause, ERROR_UNAVAILABLE, "the gateway is out of descriptors");
    if (error_is(cause, ERROR_FORBIDDEN))
        set_denial(flow, error_detail(cause, "rule"),
                   g_intern_string(error_detail(cause, "reason")));
    else
        flow_record_failure(flow, "connect_failed", cause);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

static bool deny_unrecorded(Flow *flow, GError **error)
{
    flow_overrule(flow, "audit_unavailable");
    return fail(error, ERROR_FORBIDDEN, "its audit record cannot be kept");
}

bool flow_connect(Flow *flow, GError **error)
{
    if (!audit_is_working())
        return deny_unrecorded(flow, error);
    if (!flow->upstream && !dial(flow, error)) {
        flow_disconnect(flow);
        return false;
    }
    if (!flow->is_recorded) {
        AuditEvent event = flow_event(flow, AUDIT_ALLOW);
        flow->is_recorded = audit_record(&event);
    }
    return flow->is_recorded || deny_unrecorded(flow, error);
}

AuditEvent flow_event(const Flow *flow, AuditKind kind)
{
    return (AuditEvent){kind,
                        flow->protocol,
                        flow->verdict.rule,
                        flow->verdict.reason,
                        flow->route.name,
                        flow->has_peer ? &flow->peer : flow->route.address,
                        flow->route.port};
}

void flow_record_denial(Flow *flow, const char *detail)
{
    AuditEvent event = flow_event(flow, AUDIT_DENY);
    event.detail = detail;
    flow->was_denied = true;
    audit_record(&event);
}

void flow_record_failure(const Flow *flow, const char *reason, const GError *error)
{
    AuditEvent event = flow_event(flow, AUDIT_FAIL);
    event.reason = reason;
    event.detail = error->message;
    audit_record(&event);
}
