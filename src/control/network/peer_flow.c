#include "control/network/peer_flow.h"

#include "base/cleanup.h"
#include "base/thread.h"
#include "control/guest/agent.h"
#include "rpc/egress_methods.h"
#include "rpc/rpc.h"
#include "store/bus.h"

/* Each flow has a thread. */
#define SANDBOX_FLOWS_MAX 512
#define ORGANIZATION_FLOWS_MAX 4096
#define STEP_TIMEOUT SECONDS(15)
#define IDLE_TIMEOUT HOURS(12)
#define CALL_MAX_SIZE 1024

struct PeerFlow {
    GList link;
    char *asking_id, *organization_id;
    Peer *peer;
    uint16_t port;
    char *member_keys[2];
    /* Set under the lock. */
    Stream *connection;
    Guest *guest;
    bool is_cut;
};

static GMutex lock;
static GQueue flows;

static void cut_flows_of(const char *member_key)
{
    SCOPE_LOCK(&lock);
    for (const GList *link = flows.head; link; link = link->next) {
        PeerFlow *flow = link->data;
        if (!g_str_equal(flow->member_keys[0], member_key) &&
            !g_str_equal(flow->member_keys[1], member_key))
            continue;
        flow->is_cut = true;
        if (flow->connection)
            stream_abort(flow->connection);
        if (flow->guest)
            stream_abort(guest_stream(flow->guest));
    }
}

static void *listen_for_departures(void *unused)
{
    bus_listen(TOPIC_NETWORK_MEMBER, cut_flows_of);
    return unused;
}

static bool check_room(const Sandbox *asking, GError **error)
{
    int own = 0, in_organization = 0;
    for (const GList *link = flows.head; link; link = link->next) {
        const PeerFlow *flow = link->data;
        own += g_str_equal(flow->asking_id, asking->id);
        in_organization += g_str_equal(flow->organization_id, asking->organization_id);
    }
    return (own < SANDBOX_FLOWS_MAX && in_organization < ORGANIZATION_FLOWS_MAX) ||
           fail(error, ERROR_QUOTA, "too many connections between sandboxes are open");
}

PeerFlow *peer_flow_new(const Sandbox *asking, const char *name, uint16_t port, GError **error)
{
    static GOnce once = G_ONCE_INIT;
    (void)g_once(&once, listen_for_departures, NULL);
    g_autoptr(Peer) peer = network_find_peer(asking->id, name, error);
    SCOPE_LOCK(&lock);
    if (!peer || !check_room(asking, error))
        return NULL;
    PeerFlow *flow = g_new(PeerFlow, 1);
    *flow = (PeerFlow){{flow},
                       g_strdup(asking->id),
                       g_strdup(asking->organization_id),
                       .port = port,
                       .member_keys = {network_member_key(peer->network_id, asking->id),
                                       network_member_key(peer->network_id, peer->sandbox_id)}};
    flow->peer = g_steal_pointer(&peer);
    g_queue_push_tail_link(&flows, &flow->link);
    return flow;
}

const Peer *peer_flow_peer(const PeerFlow *flow)
{
    return flow->peer;
}

static void peer_flow_free(PeerFlow *flow)
{
    g_mutex_lock(&lock);
    g_queue_unlink(&flows, &flow->link);
    g_mutex_unlock(&lock);
    guest_close(flow->guest);
    stream_free(flow->connection);
    codec_free(flow->peer);
    g_free(flow->asking_id);
    g_free(flow->organization_id);
    g_free(flow->member_keys[0]);
    g_free(flow->member_keys[1]);
    g_free(flow);
}

/* The flow is listed by now, so a departure is seen either by this check or by the listener. */
static json_t *dial(RpcCall *call, GError **error)
{
    PeerFlow *flow = call->context;
    g_autoptr(Guest) guest = network_check_peer(flow->asking_id, flow->peer, error)
                                 ? agent_dial_port(flow->peer->sandbox_id, flow->port, error)
                                 : NULL;
    SCOPE_LOCK(&lock);
    if (!guest || (flow->is_cut && !fail(error, ERROR_NOT_FOUND, "no such peer")))
        return NULL;
    flow->guest = g_steal_pointer(&guest);
    return json_object();
}

/* From the byte on, the gateway has the connection, so nothing on it is read as a call again. */
static void *serve_flow(void *data)
{
    static const RpcMethod methods[] = {{API_PEER_DIAL, dial}, {0}};
    PeerFlow *flow = data;
    if (rpc_serve_call(flow->connection, (const RpcMethod *const[]){methods, NULL}, flow,
                       (RpcLimit){CALL_MAX_SIZE, deadline_in(STEP_TIMEOUT)}) &&
        flow->guest &&
        stream_read_exact(flow->connection, &(char){0}, 1, deadline_in(STEP_TIMEOUT), NULL))
        stream_relay(flow->connection, guest_stream(flow->guest), IDLE_TIMEOUT, NULL);
    peer_flow_free(flow);
    return NULL;
}

void peer_flow_start(PeerFlow *flow, Stream *connection)
{
    g_mutex_lock(&lock);
    flow->connection = connection;
    g_mutex_unlock(&lock);
    if (!thread_start("peer-flow", serve_flow, flow, NULL))
        peer_flow_free(flow);
}
