#include "worker/egress/sandbox_network.h"

#include "base/log.h"
#include "rpc/gateway_methods.h"
#include "worker/state_dir.h"

#include <string.h>

#define FORMAT 1
#define NETWORK_FILE "network.json"

static json_t *document_of(PolicyRevision network)
{
    return json_pack("{s:i, s:o}", "format", FORMAT, "network",
                     codec_encode(&policy_revision_codec, &network));
}

void sandbox_network_begin(HeldSandbox *sandbox, PolicyRevision network)
{
    json_decref(sandbox->network.policy);
    sandbox->network = (PolicyRevision){json_deep_copy(network.policy), network.revision};
}

bool sandbox_network_write(const LocalSandbox *sandbox, const char *folder, GError **error)
{
    if (!sandbox->network.policy)
        return true;
    g_autofree char *path = path_join(folder, NETWORK_FILE);
    auto_json json_t *document = document_of(sandbox->network);
    g_autofree char *text = json_format(document);
    return file_write(path, text, strlen(text), 0600, error);
}

bool sandbox_network_sync(const LocalSandbox *sandbox, GError **error)
{
    g_autofree char *path = path_join(sandbox->folder, NETWORK_FILE);
    return !sandbox->network.policy || file_sync(path, error);
}

void sandbox_network_load(HeldSandbox *sandbox)
{
    g_autofree char *path = path_join(sandbox->folder, NETWORK_FILE);
    g_autoptr(GError) error = NULL;
    auto_json json_t *document = state_read_document(path, FORMAT, &error);
    if (error && file_exists(path))
        log_error("%s reaches nothing until it gets a new policy: %s", sandbox->id, error->message);
    PolicyRevision network = {0};
    codec_decode(&policy_revision_codec, json_object_get(document, "network"), &network);
    sandbox_network_begin(sandbox, network);
}

bool sandbox_network_apply(HeldSandbox *sandbox, GError **error)
{
    if (!sandbox->vm || !sandbox->vm->gateway || sandbox->is_warm)
        return true;
    bool is_applied = gateway_configure(sandbox->vm->gateway, sandbox->id, sandbox->folder,
                                        sandbox->network.policy, error);
    sandbox_end_phase(sandbox, "gateway");
    return is_applied;
}

bool sandbox_network_set(HeldSandbox *sandbox, PolicyRevision network, GError **error)
{
    if (network.revision < sandbox->network.revision)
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
