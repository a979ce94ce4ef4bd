#include "gateway/dialer/requests.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "gateway/dialer/api_link.h"
#include "gateway/dialer/approvals.h"
#include "gateway/dialer/authorities.h"
#include "gateway/dialer/dial.h"
#include "gateway/dialer/resolver.h"
#include "gateway/dialer/spool.h"
#include "gateway/dialer/tenant.h"
#include "model/network/host_name.h"
#include "rpc/egress_methods.h"

#include <fcntl.h>
#include <string.h>

#define MAX_ADDRESSES 32
#define PEER_DIAL_TIMEOUT SECONDS(50)
#define PUBLIC_KEY_BASE64_LENGTH 88

/* A gateway normalises names, so any other spelling is a fault. */
static bool read_name(const json_t *params, const char *key, JsonNeed need, const char **ret_name,
                      GError **error)
{
    if (!json_read_string(params, key, need, ret_name, error))
        return false;
    g_autofree char *normal =
        *ret_name ? host_name_normalize(*ret_name, strlen(*ret_name), NULL) : NULL;
    return g_strcmp0(normal, *ret_name) == 0 ||
           fail(error, ERROR_INVALID, "`%s` is not a name in its normal form", key);
}

static bool read_route(const json_t *params, EgressRoute *route, Address *address, GError **error)
{
    const char *address_text = NULL;
    int64_t port = 0;
    if (!read_name(params, "name", JSON_OPTIONAL, &route->name, error) ||
        !json_read_string(params, "address", route->name ? JSON_OPTIONAL : JSON_REQUIRED,
                          &address_text, error) ||
        !json_read_int(params, "port", JSON_REQUIRED, 1, UINT16_MAX, &port, error))
        return false;
    route->address = address_text ? address : NULL;
    route->port = (int)port;
    route->is_udp = json_get_bool(params, "is_udp");
    route->is_unnamed = json_get_bool(params, "is_unnamed");
    route->is_ssh = json_get_bool(params, "is_ssh");
    return !address_text || address_parse(address_text, address) ||
           fail(error, ERROR_INVALID, "`address` is not an address");
}

static json_t *dial(RpcCall *call, GError **error)
{
    g_auto(CallingGateway) caller = {0};
    EgressRoute route = {0};
    Address address;
    if (!calling_gateway_of(call, &caller, error) ||
        !read_route(call->params, &route, &address, error))
        return NULL;
    Verdict verdict = approvals_judge(&caller, &route);
    if (!verdict_enforce(&verdict, route.name, error))
        return NULL;
    if (verdict.is_by_name != json_get_bool(call->params, "is_by_name")) {
        error_set(error, ERROR_UNAVAILABLE, "the network policy is changing");
        return NULL;
    }
    g_autofree char *peer = NULL;
    call->result_fd = dial_route(&caller.rules, &route, verdict.is_by_name, &peer, error);
    return call->result_fd < 0 ? NULL : json_pack("{s:s*}", "address", peer);
}

/* Under `deny`, a name reaches the resolver only on the way to a connection. */
static const char *read_lookup(const RpcCall *call, GError **error)
{
    g_auto(CallingGateway) caller = {0};
    const char *name = NULL;
    if (!calling_gateway_of(call, &caller, error) ||
        !read_name(call->params, "name", JSON_REQUIRED, &name, error))
        return NULL;
    Verdict verdict = verdict_for_lookup(&caller.rules, name);
    if (!caller.rules.policy->allows_by_default)
        verdict = (Verdict){.rule = "default_action:deny", .reason = "not_allowed"};
    return verdict_enforce(&verdict, name, error) ? name : NULL;
}

static json_t *resolve(RpcCall *call, GError **error)
{
    const char *name = read_lookup(call, error);
    g_autoptr(GArray) addresses = name ? resolver_find(name, AF_INET, error) : NULL;
    if (!addresses)
        return NULL;
    json_t *texts = json_array();
    char text[ADDRESS_TEXT_SIZE];
    for (size_t i = 0; i < MIN(addresses->len, MAX_ADDRESSES); i++)
        json_array_append_new(
            texts, json_string(address_format(&g_array_index(addresses, Address, i), text)));
    return json_pack("{s:o}", "addresses", texts);
}

static json_t *query(RpcCall *call, GError **error)
{
    const char *name = read_lookup(call, error);
    int64_t type = 0;
    if (!name || !json_read_int(call->params, "type", JSON_REQUIRED, 1, UINT16_MAX, &type, error))
        return NULL;
    g_autofree char *reply = resolver_query(name, (int)type, error);
    return reply ? json_pack("{s:s}", "reply_base64", reply) : NULL;
}

/* The parameters of peer.find. */
static json_t *read_peer(const RpcCall *call, CallingGateway *caller, GError **error)
{
    const char *text = NULL;
    if (!calling_gateway_of(call, caller, error) ||
        !json_read_string(call->params, "name", JSON_REQUIRED, &text, error))
        return NULL;
    g_autofree char *name = peer_name_normalize(text, strlen(text));
    if (!name)
        error_set(error, ERROR_INVALID, "`name` is not that of a peer");
    return name ? json_pack("{s:s, s:s}", "sandbox_id", caller->sandbox_id, "name", name) : NULL;
}

static json_t *find_peer(RpcCall *call, GError **error)
{
    g_auto(CallingGateway) caller = {0};
    json_t *params = read_peer(call, &caller, error);
    return params ? api_link_call(caller.api_turn, API_PEER_FIND, params, error) : NULL;
}

/* The gateway gets the connection only once the api has stopped reading calls from it. */
static json_t *dial_peer(RpcCall *call, GError **error)
{
    g_auto(CallingGateway) caller = {0};
    int64_t port = 0;
    json_t *params = json_read_int(call->params, "port", JSON_REQUIRED, 1, UINT16_MAX, &port, error)
                         ? read_peer(call, &caller, error)
                         : NULL;
    if (!params)
        return NULL;
    json_object_set_new(params, "port", json_integer(port));
    g_autoptr(Stream) connection = NULL;
    auto_json json_t *found =
        api_link_take(caller.api_turn, API_PEER_OPEN, params, &connection, error);
    Deadline deadline = deadline_in(PEER_DIAL_TIMEOUT);
    auto_json json_t *dialled =
        found ? rpc_call(connection, &(RpcRequest){API_PEER_DIAL, NULL, deadline}, error) : NULL;
    if (!dialled || !stream_write(connection, "", 1, deadline, error))
        return NULL;
    call->result_fd = fcntl(stream_fd(connection), F_DUPFD_CLOEXEC, 0);
    return call->result_fd >= 0 || fail_errno(error, "cannot pass the connection on")
               ? g_steal_pointer(&found)
               : NULL;
}

static json_t *find_authorities(RpcCall *call, GError **error)
{
    const char *subject = NULL;
    return json_read_string(call->params, "name_base64", JSON_REQUIRED, &subject, error)
               ? json_pack("{s:o}", "certificates_base64", authorities_find(subject))
               : NULL;
}

static json_t *issue(RpcCall *call, GError **error)
{
    g_auto(CallingGateway) caller = {0};
    const char *key = NULL;
    if (!calling_gateway_of(call, &caller, error) ||
        !json_read_string(call->params, "public_key_base64", JSON_REQUIRED, &key, error))
        return NULL;
    if (strlen(key) != PUBLIC_KEY_BASE64_LENGTH) {
        error_set(error, ERROR_INVALID, "the key is not a P-256 point");
        return NULL;
    }
    return api_link_call(
        caller.api_turn, API_AUTHORITY_ISSUE,
        json_pack("{s:s, s:s}", "sandbox_id", caller.sandbox_id, "public_key_base64", key), error);
}

static bool may_lease(const CallingGateway *caller, const ValuePart *credential, const char *host)
{
    const GPtrArray *list = caller->rules.policy->credential_rules;
    for (size_t i = 0; credential->kind != VALUE_PART_TEXT && i < list->len; i++) {
        const CredentialRule *rule = list->pdata[i];
        if (g_str_equal(rule->host, host) && credential_rule_uses(rule, credential) &&
            approvals_judge(caller, &(EgressRoute){host, .port = rule->port}).is_allowed)
            return true;
    }
    return false;
}

static json_t *lease(RpcCall *call, GError **error)
{
    g_auto(CallingGateway) caller = {0};
    const char *host = NULL;
    ValuePart credential;
    if (!calling_gateway_of(call, &caller, error) ||
        !read_name(call->params, "host", JSON_REQUIRED, &host, error) ||
        !value_part_from_json(call->params, &credential, error))
        return NULL;
    if (!may_lease(&caller, &credential, host)) {
        error_set(error, ERROR_FORBIDDEN, "the policy does not send that credential to %s", host);
        return NULL;
    }
    /* Here, and not when its spool is made, so that a create costs no sync. */
    if (!spools_sync_names(error))
        return NULL;
    return api_link_call(caller.api_turn, API_SECRET_LEASE,
                         json_pack("{s:s, s:s, s:b, s:s}", "sandbox_id", caller.sandbox_id, "host",
                                   host, "is_check", json_get_bool(call->params, "is_check"),
                                   value_part_member(credential.kind), credential.text),
                         error);
}

static bool read_approval_id(const json_t *params, JsonNeed need, const char **ret, GError **error)
{
    return json_read_string(params, "approval_id", need, ret, error) &&
           (!*ret || id_is_valid(*ret, "apr_") || fail(error, ERROR_INVALID, "bad approval_id"));
}

static json_t *ask(RpcCall *call, GError **error)
{
    g_auto(CallingGateway) caller = {0};
    Need need = need_from_json(call->params);
    const char *id = NULL, *ticket = NULL;
    if (!calling_gateway_of(call, &caller, error) ||
        !read_name(call->params, "host", JSON_REQUIRED, &need.host, error) ||
        !read_approval_id(call->params, JSON_OPTIONAL, &id, error) ||
        !json_read_string(call->params, "ticket", JSON_REQUIRED, &ticket, error))
        return NULL;
    EgressRoute route = {need.host, .port = need.port};
    if (!caller.rules.policy->asks || !need.port ||
        !verdict_for_route(&caller.rules, &route).needs_requests) {
        error_set(error, ERROR_FORBIDDEN, "the policy does not ask about %s", need.host);
        return NULL;
    }
    return approvals_ask(&caller, &need, id, ticket, error);
}

static json_t *leave(RpcCall *call, GError **error)
{
    g_auto(CallingGateway) caller = {0};
    const char *id = NULL;
    if (!calling_gateway_of(call, &caller, error) ||
        !read_approval_id(call->params, JSON_REQUIRED, &id, error))
        return NULL;
    return approvals_leave(&caller, id, json_get_bool(call->params, "may_return"), error);
}

static json_t *open_spool(RpcCall *call, GError **error)
{
    g_auto(CallingGateway) caller = {0};
    if (!calling_gateway_of(call, &caller, error) || !spool_check_backlog(caller.sandbox_id, error))
        return NULL;
    auto_fd int fd = spool_create(caller.sandbox_id, error);
    if (fd < 0 || !spools_sync_names(error))
        return NULL;
    call->result_fd = g_steal_fd(&fd);
    return json_object();
}

const RpcMethod gateway_requests[] = {
    {DIALER_DIAL, dial},
    {DIALER_RESOLVE, resolve},
    {DIALER_QUERY, query},
    {DIALER_FIND_PEER, find_peer},
    {DIALER_DIAL_PEER, dial_peer},
    {DIALER_FIND_AUTHORITIES, find_authorities},
    {DIALER_ISSUE, issue},
    {DIALER_LEASE, lease},
    {DIALER_ASK, ask},
    {DIALER_LEAVE, leave},
    {DIALER_OPEN_SPOOL, open_spool},
    {0},
};
