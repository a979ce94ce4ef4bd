#include "gateway/dialer/dialer.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "gateway/dialer/api_link.h"
#include "gateway/dialer/authorities.h"
#include "gateway/dialer/proxy.h"
#include "gateway/dialer/spool.h"
#include "gateway/dialer/tenant.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>

static const char *proxy_url;
static bool proxy_resolves;
static NetworkSite *site;

const Setting dialer_settings[] = {
    {"egress-proxy", SETTING_STRING, (void *)&proxy_url,
     "An HTTP proxy for sandboxes' traffic: http://[USER:PASSWORD@]HOST:PORT"},
    {"egress-proxy-resolves", SETTING_BOOL, &proxy_resolves,
     "Give the proxy names, not checked addresses; it must then refuse private ones itself"},
    {0},
};

static json_t *attach(ChannelCall *call, GError **error)
{
    return tenant_attach(json_get_string(call->params, "gateway"), g_steal_fd(&call->fds[0]), error)
               ? json_object()
               : NULL;
}

static json_t *configure(ChannelCall *call, GError **error)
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

static json_t *stats(ChannelCall *call, G_GNUC_UNUSED GError **error)
{
    return tenant_stats(json_get_string(call->params, "gateway"));
}

static json_t *settle(ChannelCall *call, G_GNUC_UNUSED GError **error)
{
    tenant_settle(json_get_string(call->params, "gateway"));
    return json_object();
}

static json_t *attend(ChannelCall *call, G_GNUC_UNUSED GError **error)
{
    api_link_add(g_steal_fd(&call->fds[0]));
    return json_object();
}

static json_t *flush_audit(ChannelCall *call, GError **error)
{
    const char *sandbox_id = json_get_string(call->params, "sandbox_id");
    tenants_settle(sandbox_id);
    return spools_ship(sandbox_id, error) ? json_object() : NULL;
}

static const ChannelMethod methods[] = {
    {DIALER_ATTACH, attach},
    {DIALER_CONFIGURE, configure},
    {DIALER_STATS, stats},
    {DIALER_SETTLE, settle},
    {DIALER_ATTEND, attend},
    {DIALER_FLUSH_AUDIT, flush_audit},
    {0},
};

bool dialer_prepare(const char *spool_path, uid_t owner, GError **error)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    /* With search domains, an allowed name could resolve to a host that no rule names. */
    setenv("LOCALDOMAIN", ".", 1);
    site = network_site_from_settings(error);
    if (!site || !proxy_set(proxy_url, proxy_resolves, error) || !authorities_load(error) ||
        !directory_make(spool_path, 0700, error))
        return false;
    return (chown(spool_path, owner, (gid_t)-1) == 0 && chdir(spool_path) == 0) ||
           fail_errno(error, "cannot use %s", spool_path);
}

bool dialer_run(int worker_fd, GError **error)
{
    ChannelService service = {methods, .max_packet_size = CHANNEL_MAX_PACKET_SIZE};
    g_autoptr(Channel) worker = channel_start(worker_fd, &service, error);
    if (!worker || !spools_start_shipping(error))
        return false;
    deadline_wait_fd(DEADLINE_NEVER, worker_fd, POLLRDHUP);
    return true;
}
