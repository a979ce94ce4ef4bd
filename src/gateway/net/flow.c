#include "gateway/net/flow.h"

#include "gateway/net/names.h"
#include "rpc/egress_methods.h"

#include <linux/tcp.h>
#include <malloc.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

static NetworkRules current;
static GQueue tcp_flows, udp_flows;
static int upstream_count;
static int64_t total_count, denied_count;
static uint64_t closed_bytes;

const NetworkRules *flows_rules(void)
{
    if (!current.policy)
        current = (NetworkRules){network_site_from_json(NULL, NULL),
                                 network_policy_from_json(NULL, NULL, NULL)};
    return &current;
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

/* Besides a denial, a flow ends if it could not have begun in the same way under the new rules. */
static Verdict review(const Flow *flow)
{
    Verdict verdict = verdict_for_route(&current, &flow->route);
    if (!verdict.is_allowed)
        return verdict;
    if (verdict.is_by_name != flow->verdict.is_by_name ||
        (verdict.is_intercepted && !flow->verdict.is_intercepted) || loses_credential(flow) ||
        (verdict.needs_requests && !flow->verdict.needs_requests && !flow->reads_requests) ||
        (flow->is_opaque && !verdict_may_leave_unread(&current, &flow->route, &verdict)))
        return (Verdict){.rule = "platform"};
    for (const GList *link = flow->upstreams.head; link && verdict.is_allowed; link = link->next) {
        const Upstream *upstream = link->data;
        if (upstream->has_peer)
            verdict = verdict_for_peer(&current, &upstream->peer, flow->route.port, false);
    }
    return verdict;
}

void flow_cut(Flow *flow, const char *rule)
{
    flow->is_cut = true;
    task_wake(flow->task);
    audit_record(&(AuditEvent){AUDIT_DENY, flow->guest ? "tcp" : "udp", rule, "policy_changed",
                               flow->route.name, flow->route.address, flow->route.port});
}

static void cut_if_forbidden(void *data, G_GNUC_UNUSED void *unused)
{
    Flow *flow = data;
    if (flow->is_cut || flow->is_to_peer || !flow->verdict.is_allowed)
        return;
    Verdict verdict = review(flow);
    if (!verdict.is_allowed)
        flow_cut(flow, verdict.rule);
}

void flows_set_rules(const NetworkRules *rules)
{
    network_rules_clear(&current);
    current = network_rules_copy(rules);
    g_queue_foreach(&tcp_flows, cut_if_forbidden, NULL);
    g_queue_foreach(&udp_flows, cut_if_forbidden, NULL);
    flows_wake();
}

void flows_wake(void)
{
    for (const GList *link = tcp_flows.head; link; link = link->next)
        task_wake(((Flow *)link->data)->task);
}

void flows_count_bytes(uint64_t count)
{
    closed_bytes += count;
}

static uint64_t bytes_of(const Upstream *upstream)
{
    struct tcp_info info = {0};
    if (upstream->transport && upstream->flow->guest)
        getsockopt(stream_fd(upstream->transport->stream), IPPROTO_TCP, TCP_INFO, &info,
                   &(socklen_t){sizeof info});
    return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}

json_t *flows_stats(void)
{
    uint64_t bytes = closed_bytes;
    for (const GList *flow = tcp_flows.head; flow; flow = flow->next)
        for (const GList *link = ((Flow *)flow->data)->upstreams.head; link; link = link->next)
            bytes += bytes_of(link->data);
    return json_pack("{s:i, s:I, s:I, s:i, s:I, s:b}", "tcp_active_connections",
                     (int)tcp_flows.length, "tcp_total_connections", (json_int_t)total_count,
                     "tcp_denied_connections", (json_int_t)denied_count, "udp_active_mappings",
                     (int)udp_flows.length, "bytes_forwarded", (json_int_t)bytes, "knows_peers",
                     true);
}

static GQueue *queue_of(const Flow *flow)
{
    return flow->guest ? &tcp_flows : &udp_flows;
}

Flow *flow_open(Task *task, int guest_fd, const Address *dialled, int port)
{
    bool is_tcp = guest_fd >= 0;
    Flow *flow = g_new(Flow, 1);
    *flow = (Flow){task,
                   *dialled,
                   is_tcp ? transport_new(guest_fd, task) : NULL,
                   is_tcp ? "tcp" : "udp",
                   .route = {.port = port, .is_udp = !is_tcp},
                   .link = {flow}};
    total_count += is_tcp;
    g_queue_push_tail_link(queue_of(flow), &flow->link);
    if (queue_of(flow)->length <= (is_tcp ? FLOWS_MAX_TCP : FLOWS_MAX_UDP))
        return flow;
    flow_decide(flow, NULL);
    flow_overrule(flow, "platform", "too_many_connections");
    flow_record_denial(flow, NULL);
    transport_reset_on_close(flow->guest);
    flow_close(flow);
    return NULL;
}

static void trim_heap(G_GNUC_UNUSED void *unused)
{
    malloc_trim(0);
}

void flow_close(Flow *flow)
{
    static Task trimming = {trim_heap};
    if (!flow)
        return;
    g_queue_unlink(queue_of(flow), &flow->link);
    denied_count += flow->guest && flow->was_denied;
    if (flow->is_cut)
        transport_reset_on_close(flow->guest);
    transport_free(flow->guest);
    network_rules_clear(&flow->rules);
    g_free(flow);
    task_wake_by(&trimming, deadline_in(SECONDS(1)));
}

bool flow_read_name(const char *text, size_t size, char **ret_name, GError **error)
{
    g_autofree char *copy = g_strndup(text, size);
    size_t word = 0;
    while (g_ascii_isalnum(copy[word]) || copy[word] == '-' || copy[word] == '_')
        word++;
    *ret_name = NULL;
    if (word == size || (strlen(copy) == size && address_parse(copy, &(Address){0})))
        return true;
    *ret_name = host_name_normalize(text, size, error);
    return *ret_name;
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

static bool has_current_rules(const Flow *flow)
{
    return flow->rules.policy == current.policy && flow->rules.site == current.site;
}

bool flow_decide(Flow *flow, const char *name)
{
    /* A verdict depends on the rules and the route alone, and most requests repeat both. */
    if (flow->verdict.is_allowed && has_current_rules(flow) && name && !flow->route.is_unnamed &&
        g_str_equal(name, flow->name))
        return true;
    char last_name[sizeof flow->name];
    g_strlcpy(last_name, flow->name, sizeof last_name);
    bool was_by_name = flow->verdict.is_by_name;
    set_route(flow, name);
    network_rules_clear(&flow->rules);
    flow->rules = network_rules_copy(flows_rules());
    flow->verdict = verdict_for_route(&current, &flow->route);

    bool is_same_name = g_str_equal(last_name, flow->name);
    for (GList *link = flow->upstreams.head; link; link = link->next) {
        Upstream *upstream = link->data;
        upstream->is_recorded &= is_same_name;
        upstream->is_stale |= !flow->verdict.is_allowed ||
                              flow->verdict.is_by_name != was_by_name ||
                              (was_by_name && !is_same_name);
    }
    return flow->verdict.is_allowed;
}

bool flow_decide_as_ssh(Flow *flow)
{
    flow->route.is_ssh = true;
    return flow_decide(flow, NULL);
}

bool flow_decide_as_peer(Flow *flow)
{
    set_route(flow, NULL);
    flow->is_to_peer = flow->route.name && !strchr(flow->route.name, '.');
    if (flow->is_to_peer)
        flow->verdict = (Verdict){.is_allowed = true, .rule = RULE_NETWORK, .reason = "allowed"};
    return flow->is_to_peer;
}

bool flow_refresh(Flow *flow)
{
    if (has_current_rules(flow))
        return false;
    g_autofree char *name = flow->route.is_unnamed ? NULL : g_strdup(flow->name);
    flow_decide(flow, name);
    return true;
}

void flow_overrule(Flow *flow, const char *rule, const char *reason)
{
    flow->verdict.is_allowed = false;
    flow->verdict.reason = g_intern_string(reason);
    g_strlcpy(flow->verdict.rule, rule, sizeof flow->verdict.rule);
}

bool flow_adopt_denial(Flow *flow, const GError *error)
{
    if (error_is(error, ERROR_FORBIDDEN))
        flow_overrule(flow, error_detail(error, "rule"), error_detail(error, "reason"));
    return error_is(error, ERROR_FORBIDDEN);
}

void flow_mark_opaque(Flow *flow)
{
    flow->is_opaque = true;
    cut_if_forbidden(flow, NULL);
}

const char *flow_host(const Flow *flow, char buffer[ADDRESS_TEXT_SIZE])
{
    return flow->route.name ? flow->route.name : address_format(&flow->dialled, buffer);
}

AuditEvent flow_event(const Flow *flow, const Upstream *upstream, AuditKind kind)
{
    return (AuditEvent){kind,
                        flow->protocol,
                        flow->verdict.rule,
                        flow->verdict.reason,
                        flow->route.name,
                        upstream && upstream->has_peer ? &upstream->peer : flow->route.address,
                        flow->route.port};
}

void flow_record_denial(Flow *flow, const char *detail)
{
    AuditEvent event = flow_event(flow, NULL, AUDIT_DENY);
    event.detail = detail;
    flow->was_denied = true;
    audit_record(&event);
}

void flow_record_failure(const Flow *flow, const Upstream *upstream, const char *reason,
                         const char *detail)
{
    AuditEvent event = flow_event(flow, upstream, AUDIT_FAIL);
    event.reason = reason;
    event.detail = detail;
    audit_record(&event);
}

Upstream *upstream_new(Flow *flow)
{
    Upstream *upstream = g_new(Upstream, 1);
    *upstream = (Upstream){flow, .link = {upstream}};
    g_queue_push_tail_link(&flow->upstreams, &upstream->link);
    upstream_count++;
    return upstream;
}

void upstream_free(Upstream *upstream)
{
    if (!upstream)
        return;
    closed_bytes += bytes_of(upstream);
    upstream_count--;
    g_queue_unlink(&upstream->flow->upstreams, &upstream->link);
    if (upstream->flow->is_cut)
        transport_reset_on_close(upstream->transport);
    transport_free(upstream->transport);
    call_free(upstream->dial);
    g_free(upstream);
}

static Progress deny(const char *reason, const char *message, GError **error)
{
    error_set(error, ERROR_FORBIDDEN, "%s", message);
    error_add_detail(error, "rule", "platform");
    error_add_detail(error, "reason", reason);
    return PROGRESS_FAILED;
}

static Call *start_dial(const Flow *flow)
{
    const EgressRoute *route = &flow->route;
    if (flow->is_to_peer)
        return uplink_call(flow->task, DIALER_DIAL_PEER,
                           json_pack("{s:s, s:i}", "name", route->name, "port", route->port));
    char text[ADDRESS_TEXT_SIZE];
    return uplink_call(
        flow->task, DIALER_DIAL,
        json_pack("{s:s*, s:s*, s:i, s:b, s:b, s:b, s:b}", "name", route->name, "address",
                  route->address ? address_format(route->address, text) : NULL, "port", route->port,
                  "is_udp", route->is_udp, "is_unnamed", route->is_unnamed, "is_ssh", route->is_ssh,
                  "is_by_name", flow->verdict.is_by_name));
}

static Progress dial(Upstream *upstream, GError **error)
{
    Flow *flow = upstream->flow;
    if (!upstream->dial && upstream_count > FLOWS_MAX_UPSTREAMS)
        return deny("too_many_connections", "too many connections to servers are open", error);
    if (!upstream->dial)
        upstream->dial = start_dial(flow);
    if (call_is_pending(upstream->dial))
        return PROGRESS_WAITING;
    g_autoptr(GError) cause = NULL;
    int fd = -1;
    auto_json json_t *result = call_finish(&upstream->dial, &fd, &cause);
    if (result && fd >= 0) {
        const char *peer = json_get_string(result, "address");
        if (flow->is_to_peer)
            g_snprintf(flow->verdict.rule, sizeof flow->verdict.rule, RULE_NETWORK ":%s",
                       json_get_string(result, "network"));
        upstream->transport = transport_new(fd, flow->task);
        upstream->has_peer = peer && address_parse(peer, &upstream->peer);
        /* The dialer may have checked the address under earlier rules. */
        cut_if_forbidden(flow, NULL);
        return flow->is_cut ? PROGRESS_WAITING : PROGRESS_DONE;
    }
    if (result)
        error_set(&cause, ERROR_UNAVAILABLE, "the gateway is out of descriptors");
    if (flow->is_to_peer && (error_is(cause, ERROR_NOT_FOUND) || error_is(cause, ERROR_FORBIDDEN)))
        return deny("no_such_peer", "no sandbox on its networks has that name", error);
    if (flow->is_to_peer && error_is(cause, ERROR_QUOTA))
        return deny("too_many_connections", cause->message, error);
    if (!error_is(cause, ERROR_FORBIDDEN))
        flow_record_failure(flow, NULL, "connect_failed", cause->message);
    g_propagate_error(error, g_steal_pointer(&cause));
    return PROGRESS_FAILED;
}

Progress upstream_connect(Upstream *upstream, GError **error)
{
    static const char unrecorded[] = "its audit record cannot be kept";
    if (!audit_is_working())
        return deny("audit_unavailable", unrecorded, error);
    Progress progress = upstream->transport ? PROGRESS_DONE : dial(upstream, error);
    if (progress != PROGRESS_DONE || upstream->is_recorded)
        return progress;
    AuditEvent event = flow_event(upstream->flow, upstream, AUDIT_ALLOW);
    progress = audit_record_passing(&event, upstream->flow->task);
    upstream->is_recorded = progress == PROGRESS_DONE;
    return progress == PROGRESS_FAILED ? deny("audit_unavailable", unrecorded, error) : progress;
}
