#include "gateway/dialer/tenant.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/log.h"
#include "gateway/dialer/spool.h"

#define GATEWAY_MAX_PACKET_SIZE 8192
#define CONFIGURE_TIMEOUT SECONDS(20)
#define ASK_TIMEOUT SECONDS(2)

/* Lives until its channel has ended. */
typedef struct {
    char *name;
    Channel *channel;
    CallingGateway caller;
    GMutex api_turn;
} Tenant;

static GMutex lock;
static GHashTable *tenants; /* by the worker's names */

void calling_gateway_clear(CallingGateway *caller)
{
    g_clear_pointer(&caller->sandbox_id, g_free);
    network_rules_clear(&caller->rules);
}

bool calling_gateway_of(const RpcCall *call, CallingGateway *caller, GError **error)
{
    Tenant *tenant = call->context;
    SCOPE_LOCK(&lock);
    if (!tenant->caller.sandbox_id)
        return fail(error, ERROR_UNAVAILABLE, "the gateway has no sandbox yet");
    *caller = (CallingGateway){g_strdup(tenant->caller.sandbox_id),
                               network_rules_copy(&tenant->caller.rules), &tenant->api_turn};
    return true;
}

static void tenant_free(Tenant *tenant)
{
    calling_gateway_clear(&tenant->caller);
    channel_unref(tenant->channel);
    g_mutex_clear(&tenant->api_turn);
    g_free(tenant->name);
    g_free(tenant);
}

static void forget_tenant(void *data)
{
    Tenant *tenant = data;
    SCOPE_LOCK(&lock);
    if (g_hash_table_lookup(tenants, tenant->name) == tenant)
        g_hash_table_remove(tenants, tenant->name);
    tenant_free(tenant);
}

static Tenant *find_tenant(const char *name, GError **error)
{
    Tenant *tenant = tenants && name ? g_hash_table_lookup(tenants, name) : NULL;
    if (!tenant)
        error_set(error, ERROR_UNAVAILABLE, "the sandbox's gateway is not running");
    return tenant;
}

bool tenant_attach(const char *name, int fd, const RpcMethod *methods, GError **error)
{
    SCOPE_LOCK(&lock);
    if (!tenants)
        tenants = g_hash_table_new(g_str_hash, g_str_equal);
    const Tenant *earlier = find_tenant(name, NULL);
    if (earlier)
        channel_close(earlier->channel);
    Tenant *tenant = g_new0(Tenant, 1);
    tenant->name = g_strdup(name);
    g_mutex_init(&tenant->api_turn);
    ChannelService service = {methods, tenant, forget_tenant, GATEWAY_MAX_PACKET_SIZE};
    tenant->channel = channel_start(fd, &service, error);
    if (!tenant->channel) {
        tenant_free(tenant);
        return false;
    }
    g_hash_table_replace(tenants, tenant->name, tenant);
    return true;
}

static Channel *set_rules(const char *name, const char *sandbox_id, const NetworkRules *rules,
                          bool *ret_is_first, GError **error)
{
    SCOPE_LOCK(&lock);
    Tenant *tenant = find_tenant(name, error);
    if (!tenant)
        return NULL;
    *ret_is_first = !tenant->caller.sandbox_id;
    if (!id_is_valid(sandbox_id, "sbx_") ||
        !(*ret_is_first || g_str_equal(tenant->caller.sandbox_id, sandbox_id))) {
        error_set(error, ERROR_INVALID, "a gateway serves one sandbox, by its id");
        return NULL;
    }
    calling_gateway_clear(&tenant->caller);
    tenant->caller = (CallingGateway){g_strdup(sandbox_id), network_rules_copy(rules)};
    return channel_ref(tenant->channel);
}

bool tenant_configure(const char *name, const char *sandbox_id, const NetworkRules *rules,
                      int names_fd, GError **error)
{
    bool is_first = false;
    g_autoptr(Channel) channel = set_rules(name, sandbox_id, rules, &is_first, error);
    if (!channel)
        return false;
    /* Without a spool the gateway denies everything, and asks for one until it gets it. */
    auto_fd int spool_fd = is_first ? spool_create(sandbox_id, NULL) : -1;
    auto_json json_t *params =
        json_pack("{s:o, s:o}", "policy", network_policy_to_json(rules->policy), "site",
                  network_site_to_json(rules->site));
    RpcRequest request = {GATEWAY_CONFIGURE, params, deadline_in(CONFIGURE_TIMEOUT),
                          .fds = (int[]){names_fd, spool_fd}, .fd_count = spool_fd < 0 ? 1 : 2};
    g_autoptr(GError) cause = NULL;
    auto_json json_t *result = channel_call(channel, &request, &cause);
    /* A gateway's words go no further: the worker would have to read them. */
    if (!result)
        log_warning("the gateway of %s: %s", sandbox_id, cause->message);
    /* A released gateway lets the guest's own credentials pass beside a secret. It may go on with
     * the policy that it had, but a new one with secrets gets a new gateway. */
    bool is_outdated = !is_first && rules->policy->credential_rules->len > 0 &&
                       !json_get_bool(result, "judges_requests");
    return (result && !is_outdated) ||
           fail(error, ERROR_UNAVAILABLE, "the gateway did not take its policy");
}

static json_t *ask(const char *name, const char *method)
{
    g_mutex_lock(&lock);
    const Tenant *tenant = find_tenant(name, NULL);
    g_autoptr(Channel) channel = tenant ? channel_ref(tenant->channel) : NULL;
    g_mutex_unlock(&lock);
    return channel
               ? channel_call(channel, &(RpcRequest){method, NULL, deadline_in(ASK_TIMEOUT)}, NULL)
               : NULL;
}

json_t *tenant_stats(const char *name)
{
    static const char *const counters[] = {"tcp_active_connections", "tcp_total_connections",
                                           "tcp_denied_connections", "udp_active_mappings",
                                           "bytes_forwarded"};
    auto_json json_t *told = ask(name, GATEWAY_STATS);
    json_t *stats = json_pack("{s:b, s:b}", "net_gateway_reachable", told != NULL, "knows_peers",
                              json_get_bool(told, "knows_peers"));
    for (size_t i = 0; i < G_N_ELEMENTS(counters); i++)
        json_object_set_new(stats, counters[i], json_integer(json_get_int(told, counters[i])));
    return stats;
}

void tenant_settle(const char *name)
{
    json_decref(ask(name, GATEWAY_SETTLE));
}

static char **list_names(const char *sandbox_id)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    SCOPE_LOCK(&lock);
    g_autoptr(GList) all = tenants ? g_hash_table_get_values(tenants) : NULL;
    for (const GList *link = all; link; link = link->next) {
        const Tenant *tenant = link->data;
        const char *id = tenant->caller.sandbox_id;
        if (id && (!sandbox_id || g_str_equal(id, sandbox_id)))
            g_strv_builder_add(names, tenant->name);
    }
    return g_strv_builder_end(names);
}

void tenants_settle(const char *sandbox_id)
{
    g_auto(GStrv) names = list_names(sandbox_id);
    for (char **name = names; *name; name++)
        tenant_settle(*name);
}
