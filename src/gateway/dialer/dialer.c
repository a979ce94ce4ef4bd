#include "gateway/dialer/dialer.h"

#include "gateway/dialer/api_link.h"
#include "gateway/dialer/approvals.h"
#include "gateway/dialer/authorities.h"
#include "gateway/dialer/requests.h"
#include "gateway/dialer/spool.h"
#include "gateway/dialer/tenant.h"
#include "model/network/upstream_proxy.h"
#include "rpc/rpc.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>

static NetworkSite *site;

static json_t *attach(RpcCall *call, GError **error)
{
    return tenant_attach(json_get_string(call->params, "gateway"), g_steal_fd(&call->fds[0]),
                         gateway_requests, error)
               ? json_object()
               : NULL;
}

static json_t *configure(RpcCall *call, GError **error)
{
    g_auto(NetworkRules) rules = {
        network_site_ref(site),
        network_policy_from_json(json_object_get(call->params, "policy"), NULL, error)};
    return rules.policy && tenant_configure(json_get_string(call->params, "gateway"),
                                            json_get_string(call->params, "sandbox_id"), &rules,
                                            call->fds[0], error)
               ? json_object()
               : NULL;
}

static json_t *stats(RpcCall *call, G_GNUC_UNUSED GError **error)
{
    return tenant_stats(json_get_string(call->params, "gateway"));
}

static json_t *settle(RpcCall *call, G_GNUC_UNUSED GError **error)
{
    tenant_settle(json_get_string(call->params, "gateway"));
    return json_object();
}

static json_t *set_api_link(RpcCall *call, G_GNUC_UNUSED GError **error)
{
    api_link_add(g_steal_fd(&call->fds[0]));
    return json_object();
}

static json_t *flush_audit(RpcCall *call, GError **error)
{
    const char *sandbox_id = json_get_string(call->params, "sandbox_id");
    tenants_settle(sandbox_id);
    return spools_ship(sandbox_id, error) ? json_object() : NULL;
}

static json_t *answered(RpcCall *call, G_GNUC_UNUSED GError **error)
{
    approvals_wake(json_get_string(call->params, "sandbox_id"));
    return json_object();
}

static const RpcMethod methods[] = {
    {DIALER_ATTACH, attach},
    {DIALER_CONFIGURE, configure},
    {DIALER_STATS, stats},
    {DIALER_SETTLE, settle},
    {DIALER_SET_API_LINK, set_api_link},
    {DIALER_FLUSH_AUDIT, flush_audit},
    {DIALER_ANSWERED, answered},
    {0},
};

static json_t *open_channel(RpcCall *call, GError **error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        error_set_errno(error, "socketpair");
        return NULL;
    }
    call->result_fd = ends[1];
    ChannelService service = {methods, .max_packet_size = CHANNEL_MAX_PACKET_SIZE};
    g_autoptr(Channel) channel = channel_start(ends[0], &service, error);
    return channel ? json_object() : NULL;
}

bool dialer_read_settings(GError **error)
{
    site = network_site_from_settings(error);
    return site && upstream_proxy_load(error);
}

bool dialer_prepare(GError **error)
{
    /* With search domains, an allowed name could resolve to a host that no rule names. */
    setenv("LOCALDOMAIN", ".", 1);
    return dialer_read_settings(error) && authorities_load(error);
}

bool dialer_run(int listener, const char *spool_path, GError **error)
{
    static const RpcMethod table[] = {{DIALER_OPEN_CHANNEL, open_channel}, {0}};
    static const RpcMethod *const tables[] = {table, NULL};
    static const RpcServer server = {tables};
    if (chdir(spool_path) < 0)
        return fail_errno(error, "cannot enter %s", spool_path);
    if (!spools_start_shipping(error) || !rpc_serve(listener, &server, error))
        return false;
    sigset_t ending;
    sigemptyset(&ending);
    sigaddset(&ending, SIGTERM);
    return sigwait(&ending, &(int){0}) == 0;
}
