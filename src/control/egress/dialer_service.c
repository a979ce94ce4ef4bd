#include "control/egress/dialer_service.h"

#include "base/base64.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/thread.h"
#include "control/audit/audit.h"
#include "control/egress/approval.h"
#include "control/egress/authority.h"
#include "control/egress/lease.h"
#include "control/network/peer_flow.h"
#include "control/node/node.h"
#include "rpc/egress_methods.h"

#define CONNECTION_COUNT 4
#define CONNECT_TIMEOUT SECONDS(30)
#define RETRY_PAUSE MILLISECONDS(200)

static GMutex lock;
static GSList *served_nodes; /* an interned node id for each thread */

/* One connection from a dialer. */
typedef struct {
    const char *node_id;
    PeerFlow *flow; /* which it has been given over to */
} DialerLink;

static Sandbox *asking_sandbox(const RpcCall *call, GError **error)
{
    const DialerLink *link = call->context;
    const char *id = NULL;
    g_autoptr(Sandbox) sandbox =
        json_read_string(call->params, "sandbox_id", JSON_REQUIRED, &id, error)
            ? sandbox_load(id, error)
            : NULL;
    if (sandbox &&
        (sandbox->settled == STATE_DELETED || !g_str_equal(sandbox->node_id, link->node_id))) {
        error_set(error, ERROR_FORBIDDEN, "the sandbox is not on this worker");
        return NULL;
    }
    return g_steal_pointer(&sandbox);
}

static json_t *issue(RpcCall *call, GError **error)
{
    const char *text = NULL;
    g_autoptr(Sandbox) sandbox = asking_sandbox(call, error);
    if (!sandbox ||
        !json_read_string(call->params, "public_key_base64", JSON_REQUIRED, &text, error))
        return NULL;
    g_autoptr(GBytes) key = base64_decode(text, error);
    g_autoptr(GBytes) der = key ? authority_issue(sandbox->id, key, error) : NULL;
    if (!der)
        return NULL;
    g_autofree char *encoded = g_base64_encode(g_bytes_get_data(der, NULL), g_bytes_get_size(der));
    return json_pack("{s:s, s:I}", "certificate_base64", encoded, "lease_ms",
                     (json_int_t)(AUTHORITY_LEASE / MILLISECONDS(1)));
}

static json_t *lease(RpcCall *call, GError **error)
{
    const char *host = NULL;
    ValuePart credential = {0};
    g_autoptr(GError) cause = NULL;
    g_autoptr(Sandbox) sandbox = asking_sandbox(call, &cause);
    json_t *result = sandbox &&
                             json_read_string(call->params, "host", JSON_REQUIRED, &host, &cause) &&
                             value_part_from_json(call->params, &credential, &cause)
                         ? lease_grant(sandbox, &credential, host,
                                       json_get_bool(call->params, "is_check"), &cause)
                         : NULL;
    /* The guest reads the message. */
    if (error_is(cause, ERROR_INTERNAL)) {
        log_error("cannot lease a credential: %s", cause->message);
        error_set(error, ERROR_UNAVAILABLE, "the credential cannot be read now");
    } else if (cause) {
        g_propagate_error(error, g_steal_pointer(&cause));
    }
    return result;
}

static json_t *ask(RpcCall *call, GError **error)
{
    const char *ticket = NULL;
    Need need = need_from_json(call->params);
    g_autoptr(Sandbox) sandbox = asking_sandbox(call, error);
    if (!sandbox || !json_read_string(call->params, "ticket", JSON_REQUIRED, &ticket, error))
        return NULL;
    g_autoptr(Approval) approval =
        approval_ask(sandbox, &need, json_get_string(call->params, "approval_id"), ticket, error);
    if (!approval)
        return NULL;
    return json_pack("{s:s, s:s, s:I}", "approval_id", approval->id, "state",
                     approval_state_name(approval->state), "wait_ms",
                     (json_int_t)(approval->expires_at - clock_now()) / MILLISECONDS(1) + 1);
}

static json_t *leave(RpcCall *call, GError **error)
{
    const char *id = NULL;
    g_autoptr(Sandbox) sandbox = asking_sandbox(call, error);
    return sandbox && json_read_string(call->params, "approval_id", JSON_REQUIRED, &id, error) &&
                   approval_leave(sandbox, id, json_get_bool(call->params, "may_return"), error)
               ? json_object()
               : NULL;
}

static json_t *append(RpcCall *call, GError **error)
{
    const DialerLink *link = call->context;
    return audit_store_egress(link->node_id, json_object_get(call->params, "records"), error)
               ? json_object()
               : NULL;
}

static json_t *find_peer(RpcCall *call, GError **error)
{
    const char *name = NULL;
    g_autoptr(Sandbox) sandbox = asking_sandbox(call, error);
    g_autoptr(Peer) peer =
        sandbox && json_read_string(call->params, "name", JSON_REQUIRED, &name, error)
            ? network_find_peer(sandbox->id, name, error)
            : NULL;
    return peer ? json_pack("{s:s}", "network", peer->network_name) : NULL;
}

static json_t *open_flow(RpcCall *call, GError **error)
{
    DialerLink *link = call->context;
    const char *name = NULL;
    int64_t port = 0;
    g_autoptr(Sandbox) sandbox = asking_sandbox(call, error);
    if (!sandbox || !json_read_string(call->params, "name", JSON_REQUIRED, &name, error) ||
        !json_read_int(call->params, "port", JSON_REQUIRED, 1, UINT16_MAX, &port, error) ||
        !(link->flow = peer_flow_new(sandbox, name, (uint16_t)port, error)))
        return NULL;
    return json_pack("{s:s}", "network", peer_flow_peer(link->flow)->network_name);
}

/* False once the node is no longer ours. */
static bool serve_connection(const char *node_id)
{
    static const RpcMethod methods[] = {{API_AUTHORITY_ISSUE, issue}, {API_SECRET_LEASE, lease},
                                        {API_AUDIT_APPEND, append},   {API_APPROVAL_ASK, ask},
                                        {API_APPROVAL_LEAVE, leave},  {API_PEER_FIND, find_peer},
                                        {API_PEER_OPEN, open_flow},   {0}};
    int fd = -1;
    g_autoptr(GError) error = NULL;
    RpcRequest request = {WORKER_EGRESS_OPEN_API_LINK, NULL, deadline_in(CONNECT_TIMEOUT),
                          .ret_fd = &fd};
    json_decref(node_request(node_id, &request, &error));
    if (fd < 0) {
        g_usleep(RETRY_PAUSE);
        return !error_is(error, ERROR_NOT_FOUND);
    }
    g_autoptr(Stream) connection = stream_new(fd);
    DialerLink link = {node_id};
    while (rpc_serve_call(connection, (const RpcMethod *const[]){methods, NULL}, &link,
                          (RpcLimit){RPC_MESSAGE_MAX, DEADLINE_NEVER}) &&
           !link.flow)
        continue;
    if (link.flow)
        peer_flow_start(link.flow, g_steal_pointer(&connection));
    else
        g_usleep(RETRY_PAUSE);
    return true;
}

static void *keep_serving(void *node_id)
{
    while (serve_connection(node_id))
        ;
    SCOPE_LOCK(&lock);
    served_nodes = g_slist_remove(served_nodes, node_id);
    return NULL;
}

bool dialer_service_start(const char *node_id, GError **error)
{
    void *id = (void *)g_intern_string(node_id);
    SCOPE_LOCK(&lock);
    int count = 0;
    for (const GSList *entry = served_nodes; entry; entry = entry->next)
        count += entry->data == id;
    for (; count < CONNECTION_COUNT; count++) {
        if (!thread_start("dialer-service", keep_serving, id, error))
            return false;
        served_nodes = g_slist_prepend(served_nodes, id);
    }
    return true;
}
