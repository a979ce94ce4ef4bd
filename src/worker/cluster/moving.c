#include "worker/cluster/moving.h"

#include "base/id.h"
#include "base/log.h"
#include "rpc/cluster_methods.h"
#include "worker/cluster/folder.h"
#include "worker/egress/sandbox_network.h"
#include "worker/housekeeping.h"
#include "worker/methods.h"
#include "worker/sandbox/create.h"
#include "worker/sandbox/registry.h"
#include "worker/sandbox/save.h"
#include "worker/snapshot/provenance.h"
#include "worker/state_dir.h"
#include "worker/template/image.h"

#include <string.h>

#define NAME_PATTERN                                                                               \
    "^((images|kernels|bundles)/[0-9a-f]{64}|(snapshots/snap|sandboxes/sbx)_[0-9a-f-]{36})\\z"

static const char *read_name(const RpcCall *call, GError **error)
{
    const char *name = json_get_string(call->params, "name");
    if (name && g_regex_match_simple(NAME_PATTERN, name, 0, 0))
        return name;
    error_set(error, ERROR_INVALID, "`name` is malformed");
    return NULL;
}

static const char *read_archive_id(const RpcCall *call, GError **error)
{
    const char *id = json_get_string(call->params, "archive_id");
    if (id_is_valid(id, "arc_"))
        return id;
    error_set(error, ERROR_INVALID, "`archive_id` is malformed");
    return NULL;
}

static const char *id_in(const char *name)
{
    return strchr(name, '/') + 1;
}

static json_t *describe(const Machine *machine, bool has_memory, const char *image)
{
    g_autofree char *disk = image_disk(image, NULL);
    g_autofree char *kind = machine_kind(machine);
    return json_pack(
        "{s:o, s:o*, s:s*}", "needs",
        has_memory ? json_pack("[s+, s+]", "kernels/", machine->kernel, "bundles/", machine->bundle)
                   : json_array(),
        "image", disk ? json_sprintf("images/%s", strchr(image, ':') + 1) : NULL, "machine",
        has_memory ? kind : NULL);
}

static json_t *handle_describe(RpcCall *call, GError **error)
{
    const char *name = read_name(call, error);
    if (!name)
        return NULL;
    if (g_str_has_prefix(name, "snapshots/")) {
        g_autoptr(Snapshot) snapshot = snapshot_open(id_in(name), error);
        const Manifest *manifest = snapshot ? &snapshot->manifest : NULL;
        return manifest ? describe(&manifest->machine, manifest->has_memory, manifest->image)
                        : NULL;
    }
    if (!g_str_has_prefix(name, "sandboxes/"))
        return json_pack("{s:[]}", "needs");
    g_autoptr(HeldSandbox) sandbox = registry_hold(id_in(name), error);
    if (!sandbox)
        return NULL;
    return describe(sandbox->snapshot ? &sandbox->snapshot->manifest.machine : &sandbox->machine,
                    sandbox->state == SANDBOX_SUSPENDED, sandbox->image);
}

static Snapshot *open_sandbox(const char *sandbox_id, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = registry_hold(sandbox_id, error);
    return sandbox ? sandbox_open_resting(sandbox, error) : NULL;
}

static bool verify(const Snapshot *snapshot, GError **error)
{
    for (const char *const *file = manifest_files(&snapshot->manifest); *file; file++)
        if (!snapshot_verify(snapshot, *file, error))
            return false;
    return true;
}

static json_t *handle_put(RpcCall *call, GError **error)
{
    const char *name = read_archive_id(call, error) ? read_name(call, error) : NULL;
    if (!name)
        return NULL;
    bool is_sandbox = g_str_has_prefix(name, "sandboxes/");
    if (!is_sandbox && !g_str_has_prefix(name, "snapshots/")) {
        g_autofree char *folder = pool_path(name);
        return folder_pack(folder, call->params, error);
    }
    g_autoptr(Snapshot) snapshot =
        is_sandbox ? open_sandbox(id_in(name), error) : snapshot_open(id_in(name), error);
    json_t *result = snapshot && verify(snapshot, error)
                         ? folder_pack(snapshot->folder, call->params, error)
                         : NULL;
    housekeeping_kick();
    return result;
}

/* Another call may get there first. */
static bool fetch(const RpcCall *call, const char *folder, bool retains, GError **error)
{
    const char *archive_id = read_archive_id(call, error);
    g_autoptr(Draft) draft = archive_id ? draft_new(error) : NULL;
    g_autofree char *mark = draft ? path_join(draft, "retained") : NULL;
    if (!draft ||
        !folder_unpack(archive_id, json_get_string(call->params, "image"), draft, error) ||
        (retains && !file_write(mark, "", 0, 0600, error)))
        return false;
    g_autoptr(GError) cause = NULL;
    return draft_publish(draft, folder, &cause) || file_exists(folder) ||
           fail(error, error_code(cause), "%s", cause->message);
}

static json_t *handle_get(RpcCall *call, GError **error)
{
    const char *name = read_name(call, error);
    if (!name || (g_str_has_prefix(name, "sandboxes/") &&
                  !fail(error, ERROR_INVALID, "a sandbox is imported")))
        return NULL;
    g_autofree char *folder = pool_path(name);
    return file_exists(folder) || fetch(call, folder, g_str_has_prefix(name, "snapshots/"), error)
               ? json_object()
               : NULL;
}

static Snapshot *open_source(const RpcCall *call, GError **error)
{
    g_autofree char *id = id_new("sleep_");
    g_autoptr(Snapshot) reservation = snapshot_reserve(id);
    return fetch(call, reservation->folder, false, error) ? snapshot_open(id, error) : NULL;
}

static int64_t generation_of(const LocalSandbox *sandbox)
{
    return sandbox->epoch >> GENERATION_SHIFT;
}

/* Leaves *ret_kept NULL unless the sandbox is here with that generation or a later one. */
static bool evict(const RpcCall *call, HeldSandbox **ret_kept, GError **error)
{
    const char *id = json_get_string(call->params, "sandbox_id");
    int64_t generation = 0;
    if (!id_is_valid(id, SANDBOX_PREFIX))
        return fail(error, ERROR_INVALID, "`sandbox_id` is malformed");
    if (!json_read_int(call->params, "generation", JSON_REQUIRED, 0, INT32_MAX, &generation, error))
        return false;
    g_autoptr(HeldSandbox) sandbox = registry_hold(id, NULL);
    if (!sandbox || generation_of(sandbox) >= generation) {
        *ret_kept = g_steal_pointer(&sandbox);
        return true;
    }
    log_info("%s is no longer this worker's", id);
    return sandbox_delete(sandbox, error);
}

static json_t *handle_evict(RpcCall *call, GError **error)
{
    g_autoptr(HeldSandbox) kept = NULL;
    return evict(call, &kept, error) ? json_object() : NULL;
}

static json_t *import(const json_t *params, Snapshot *source, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = sandbox_new(json_get_string(params, "sandbox_id"));
    if (!registry_add(sandbox)) {
        error_set(error, ERROR_CONFLICT, "the sandbox is being imported already");
        return NULL;
    }
    sandbox->epoch = json_get_int(params, "generation") << GENERATION_SHIFT;
    sandbox_network_begin(sandbox, json_object_get(params, "network"));
    if (sandbox_make_home(sandbox, &source->manifest, error) &&
        provenance_write(sandbox->folder, json_object_get(params, "provenance"), error)) {
        if (json_get_int(params, "vcpu") > 0)
            sandbox->cpu_quota = json_get_int(params, "vcpu");
        if (sandbox_rollback(sandbox, source, error))
            return sandbox_status(sandbox);
    }
    sandbox_scrap(sandbox);
    return NULL;
}

static json_t *handle_import(RpcCall *call, GError **error)
{
    g_autoptr(HeldSandbox) kept = NULL;
    if (!evict(call, &kept, error))
        return NULL;
    if (kept && generation_of(kept) > json_get_int(call->params, "generation")) {
        error_set(error, ERROR_CONFLICT, "this node has a later generation of the sandbox");
        return NULL;
    }
    if (kept)
        return sandbox_status(kept);
    g_autoptr(Snapshot) source = open_source(call, error);
    json_t *status = source ? import(call->params, source, error) : NULL;
    housekeeping_kick();
    return status;
}

const RpcMethod moving_methods[] = {
    {WORKER_ARCHIVE_DESCRIBE, handle_describe}, {WORKER_ARCHIVE_PUT, handle_put},
    {WORKER_ARCHIVE_GET, handle_get},           {WORKER_SANDBOX_IMPORT, handle_import},
    {WORKER_SANDBOX_EVICT, handle_evict},       {0},
};
