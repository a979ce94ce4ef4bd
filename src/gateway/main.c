/* space-gateway: all that one guest's workloads can talk to. It starts with the descriptors of
 * rpc/gateway_methods.h and denies everything until the dialer brings it a policy. */
#include "base/cleanup.h"
#include "base/log.h"
#include "gateway/confine.h"
#include "gateway/net/flow.h"
#include "gateway/net/names.h"
#include "gateway/net/uplink.h"
#include "gateway/secret/lease.h"
#include "gateway/tcp.h"
#include "gateway/tls/trust.h"
#include "gateway/udp.h"

#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* Relay buffers are taken and freed for each request; below this, that costs no system call. */
#define HEAP_SLACK (4 << 20)

static json_t *configure(RpcCall *call, GError **error)
{
    g_auto(NetworkRules) rules = {
        network_site_from_json(json_object_get(call->params, "site"), error)};
    if (rules.site)
        rules.policy =
            network_policy_from_json(json_object_get(call->params, "policy"), NULL, error);
    if (!rules.policy || !names_load(g_steal_fd(&call->fds[0]), error))
        return NULL;
    audit_set_spool(g_steal_fd(&call->fds[1]));
    flows_set_rules(&rules);
    leases_drop_all();
    return json_pack("{s:b}", "judges_requests", true);
}

static json_t *stats(G_GNUC_UNUSED RpcCall *call, G_GNUC_UNUSED GError **error)
{
    return flows_stats();
}

static json_t *settle(G_GNUC_UNUSED RpcCall *call, G_GNUC_UNUSED GError **error)
{
    audit_settle();
    return json_object();
}

typedef struct {
    json_t *(*handle)(RpcCall *call, GError **error);
    RpcCall *call;
    GError **error;
    json_t *result;
} Request;

static void handle_request(void *data)
{
    Request *request = data;
    request->result = request->handle(request->call, request->error);
}

static json_t *handle_on_loop(Request request)
{
    loop_invoke(handle_request, &request);
    return request.result;
}

static json_t *on_configure(RpcCall *call, GError **error)
{
    return handle_on_loop((Request){configure, call, error});
}

static json_t *on_stats(RpcCall *call, GError **error)
{
    return handle_on_loop((Request){stats, call, error});
}

static json_t *on_settle(RpcCall *call, GError **error)
{
    return handle_on_loop((Request){settle, call, error});
}

static void accept_dialer(G_GNUC_UNUSED void *unused)
{
    static const RpcMethod methods[] = {{GATEWAY_CONFIGURE, on_configure},
                                        {GATEWAY_STATS, on_stats},
                                        {GATEWAY_SETTLE, on_settle},
                                        {0}};
    auto_fd int fd = accept4(GATEWAY_FD_LINK, NULL, NULL, SOCK_NONBLOCK);
    /* The VMM shares our network namespace, so it could connect too. */
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0 ||
        peer.uid != 0)
        return;
    trust_forget();
    uplink_replace(g_steal_fd(&fd), methods);
}

int main(void)
{
    log_init("gateway");
    if (fstat(GATEWAY_FD_END - 1, &(struct stat){0}) < 0) {
        log_error("this program is started by `space serve`");
        return 1;
    }
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    /* A huge page under each stack would cost megabytes for a call. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    /* An arena for each thread would keep memory that malloc_trim cannot give back. */
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);
    mallopt(M_MMAP_THRESHOLD, HEAP_SLACK);
    g_autoptr(GError) error = NULL;
    if (!loop_open(&error) || !confine_gateway(&error)) {
        log_error("%s", error->message);
        return 1;
    }
    malloc_trim(0);
    static Task link = {accept_dialer}, tcp = {tcp_accept}, udp = {udp_receive};
    loop_watch(GATEWAY_FD_LINK, &link);
    loop_watch(GATEWAY_FD_TCP, &tcp);
    loop_watch(GATEWAY_FD_UDP, &udp);
    loop_run();
    return 1;
}
