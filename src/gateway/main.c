/* space-gateway: all that one guest's workloads can talk to. It starts with the descriptors of
 * rpc/gateway_methods.h and denies everything until the dialer brings it a policy. */
#include "base/log.h"
#include "base/thread.h"
#include "gateway/confine.h"
#include "gateway/net/chores.h"
#include "gateway/net/flow.h"
#include "gateway/net/names.h"
#include "gateway/net/uplink.h"
#include "gateway/secret/lease.h"
#include "gateway/tcp.h"
#include "gateway/tls/trust.h"
#include "gateway/udp.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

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
    if (call->fds[1] >= 0)
        audit_set_spool(g_steal_fd(&call->fds[1]));
    flows_set_rules(&rules);
    leases_expire(DEADLINE_NEVER);
    if (!audit_is_working())
        chores_request();
    return json_object();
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

static const RpcMethod methods[] = {
    {GATEWAY_CONFIGURE, configure},
    {GATEWAY_STATS, stats},
    {GATEWAY_SETTLE, settle},
    {0},
};

static bool do_chores(void)
{
    bool has_leases = leases_expire(g_get_monotonic_time());
    malloc_trim(0);
    return audit_do_chores() || has_leases;
}

static void *serve_chores(G_GNUC_UNUSED void *unused)
{
    chores_serve(do_chores);
    return NULL;
}

/* The VMM shares our network namespace, so it could connect too. */
static void accept_dialer(int fd)
{
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0 ||
        peer.uid != 0) {
        close(fd);
        return;
    }
    trust_forget();
    uplink_replace(fd, methods);
}

static void accept_from(int listener, void (*take)(int fd))
{
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
    if (fd >= 0)
        take(fd);
}

int main(void)
{
    log_init("gateway");
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    /* A huge page under each stack would cost megabytes for a connection. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    /* An arena for each thread would keep memory that malloc_trim cannot give back. */
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);
    mallopt(M_MMAP_THRESHOLD, HEAP_SLACK);
    g_autoptr(GError) error = NULL;
    if (!confine_gateway(&error) || !thread_start("chores", serve_chores, NULL, &error)) {
        log_error("%s", error->message);
        return 1;
    }
    malloc_trim(0);
    for (;;) {
        struct pollfd waits[] = {
            {GATEWAY_FD_LINK, POLLIN}, {GATEWAY_FD_TCP, POLLIN}, {GATEWAY_FD_UDP, POLLIN}};
        poll(waits, G_N_ELEMENTS(waits), -1);
        if ((waits[0].revents | waits[1].revents | waits[2].revents) & POLLNVAL) {
            log_error("this program is started by `space serve`");
            return 1;
        }
        if (waits[0].revents)
            accept_from(GATEWAY_FD_LINK, accept_dialer);
        if (waits[1].revents)
            accept_from(GATEWAY_FD_TCP, tcp_accept);
        if (waits[2].revents)
            udp_receive();
    }
}
