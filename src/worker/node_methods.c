#include "model/host_kind.h"
#include "rpc/node_protocol.h"
#include "rpc/worker_methods.h"
#include "worker/methods.h"
#include "worker/sandbox/capacity.h"
#include "worker/sandbox/events.h"
#include "worker/sandbox/registry.h"
#include "worker/volume/directory.h"
#include "worker/warm/pool.h"
#include "worker/warm/sizes.h"

/* How soon a watcher that has gone is noticed. */
#define PING_PERIOD SECONDS(10)

json_t *node_describe(const Node *node)
{
    const Machine *machine = machine_choose(NULL, NULL);
    Shape shape = machine_default_shape(machine);
    json_t *info = json_pack("{s:s, s:s, s:s, s:o, s:s}", "node_id", node->node_id, "runtime",
                             machine->runtime->name, "accelerator", machine_accelerator(machine),
                             "default_shape", shape_to_json(shape), "seed_image", node->seed_image);
    g_autofree char *kind = machine_kind(machine);
    host_kind_put(info, kind);
    json_object_set_new(info, "volume_storage", json_string(volume_storage_id()));
    json_object_set_new(info, "protocol", json_integer(PROTOCOL_LATEST));
    capacity_describe(info);
    return info;
}

static json_t *handle_info(RpcCall *call, G_GNUC_UNUSED GError **error)
{
    return node_describe(call->context);
}

static json_t *handle_watch(RpcCall *call, GError **error)
{
    g_autoptr(Subscription) subscription = events_subscribe();
    json_t *event = json_pack("{s:s, s:o}", "type", "sandboxes", "sandboxes", registry_statuses());
    while (rpc_emit(call, event, error)) {
        event = g_async_queue_timeout_pop(subscription, PING_PERIOD);
        if (!event)
            event = json_pack("{s:s}", "type", "ping");
    }
    return NULL;
}

static json_t *handle_pool_list(G_GNUC_UNUSED RpcCall *call, G_GNUC_UNUSED GError **error)
{
    return warm_describe();
}

static json_t *handle_pool_set(RpcCall *call, GError **error)
{
    return warm_sizes_set(call->params, error) ? warm_describe() : NULL;
}

const RpcMethod node_methods[] = {
    {WORKER_NODE_INFO, handle_info},
    {WORKER_NODE_WATCH, handle_watch},
    {WORKER_POOL_LIST, handle_pool_list},
    {WORKER_POOL_SET, handle_pool_set},
    {0},
};
