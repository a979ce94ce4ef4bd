#include "worker/egress/sandbox_network.h"

#include "base/log.h"
#include "rpc/egress_methods.h"
#include "rpc/gateway_methods.h"
#include "worker/methods.h"
#include "worker/sandbox/registry.h"
#include "worker/state_dir.h"

#include <string.h>

#define FORMAT 1
#define NETWORK_FILE "network.json"

static json_t *document_of(json_t *network)
{
    return json_pack("{s:i, s:O}", "format", FORMAT, "network", network);
}

void sandbox_network_begin(HeldSandbox *sandbox, json_t *network)
{
    json_decref(sandbox->network);
    sandbox->network = json_is_object(network) ? json_deep_copy(network) : NULL;
}

bool sandbox_network_write(const LocalSandbox *sandbox, const char *folder, GError **error)
{
    if (!sandbox->network)
        return true;
    g_autofree char *path = path_join(folder, NETWORK_FILE);
    auto_json json_t *document = document_of(sandbox->network);
    g_autofree char *text = json_format(document);
    return file_write(path, text, strlen(text), 0600, error);
}

bool sandbox_network_sync(const LocalSandbox *sandbox, GError **error)
{
    g_autofree char *path = path_join(sandbox->folder, NETWORK_FILE);
    return !sandbox->network || file_sync(path, error);
}

void sandbox_network_load(HeldSandbox *sandbox)
{
    g_autofree char *path = path_join(sandbox->folder, NETWORK_FILE);
    g_autoptr(GError) error = NULL;
    auto_json json_t *document = state_read_document(path, FORMAT, &error);
    if (error && file_exists(path))
        log_error("%s reaches nothing until it gets a new policy: %s", sandbox->id, error->message);
    sandbox_network_begin(sandbox, json_object_get(document, "network"));
}

bool sandbox_network_apply(HeldSandbox *sandbox, GError **error)
{
    if (!sandbox->vm || !sandbox->vm->gateway || !g_str_has_prefix(sandbox->id, SANDBOX_PREFIX))
        return true;
    bool is_applied = gateway_configure(sandbox->vm->gateway, sandbox->id, sandbox->folder,
                                        json_object_get(sandbox->network, "policy"), error);
    sandbox_end_phase(sandbox, "gateway");
    return is_applied;
}

bool sandbox_network_set(HeldSandbox *sandbox, json_t *network, GError **error)
{
    if (json_get_int(network, "revision") < json_get_int(sandbox->network, "revision"))
        return fail(error, ERROR_CONFLICT, "the sandbox already has a later network policy");
    g_autofree char *path = path_join(sandbox->folder, NETWORK_FILE);
    auto_json json_t *document = document_of(network);
    if (!file_replace_json(path, document, error))
        return false;
    sandbox_network_begin(sandbox, network);
    /* The change stands even so: that gateway is dead, and the next one gets this policy. */
    g_autoptr(GError) problem = NULL;
    if (!sandbox_network_apply(sandbox, &problem))
        log_warning("%s has no network for now: %s", sandbox->id, problem->message);
    return true;
}

static char *read_names(const char *folder, size_t *ret_size, GError **error)
{
    g_autofree char *path = path_join(folder, GATEWAY_NAMES_FILE);
    return file_exists(path) ? file_read(path, GATEWAY_MAX_FILE_SIZE, ret_size, error)
                             : g_strdup("");
}

bool names_carry(const char *from, const char *to, GError **error)
{
    size_t size = 0, own_size = 0;
    g_autofree char *table = read_names(from, &size, error);
    if (!table || size == 0)
        return table;
    g_autofree char *own = read_names(to, &own_size, NULL);
    if (own && own_size >= size && memcmp(own, table, size) == 0)
        return true;
    g_autofree char *path = path_join(to, GATEWAY_NAMES_FILE);
    return file_write(path, table, size, 0600, error);
}

static json_t *handle_set_network(RpcCall *call, GError **error)
{
    json_t *network = NULL;
    if (!json_read_object(call->params, "network", JSON_REQUIRED, &network, error))
        return NULL;
    g_autoptr(HeldSandbox) sandbox = method_hold_sandbox(call, error);
    if (!sandbox || !sandbox_network_set(sandbox, network, error))
        return NULL;
    registry_publish(sandbox);
    return json_object();
}

static json_t *handle_stats(RpcCall *call, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = method_hold_sandbox(call, error);
    return sandbox ? gateway_stats(sandbox->vm ? sandbox->vm->gateway : NULL, error) : NULL;
}

const RpcMethod sandbox_network_methods[] = {
    {WORKER_SANDBOX_SET_NETWORK, handle_set_network},
    {WORKER_SANDBOX_NETWORK_STATS, handle_stats},
    {0},
};
