#include "worker/cluster/moving.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/id.h"
#include "base/json.h"
#include "base/log.h"
#include "base/socket.h"
#include "model/host_kind.h"
#include "rpc/cluster_methods.h"
#include "rpc/file_calls.h"
#include "rpc/node_protocol.h"
#include "rpc/rpc.h"
#include "worker/egress/sandbox_network.h"
#include "worker/housekeeping.h"
#include "worker/sandbox/create.h"
#include "worker/sandbox/registry.h"
#include "worker/sandbox/save.h"
#include "worker/snapshot/provenance.h"
#include "worker/snapshot/storage.h"
#include "worker/state_dir.h"
#include "worker/template/image.h"
#include "worker/volume/mounts.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define NAME_PATTERN                                                                               \
    "^((images|kernels|bundles)/[0-9a-f]{64}|(snapshots/snap|sandboxes/sbx)_[0-9a-f-]{36})\\z"
#define DESCRIPTOR_TIMEOUT MINUTES(1)
/* A name, or one in a folder; neither begins with a dot. */
#define FILE_PATTERN "^(\\w[\\w.+-]*/)?\\w[\\w.+-]*\\z"

/* ---- Moving a folder of the pool to and from the bucket. The link does the work, on descriptors.
 */

static const char *link_socket;

typedef struct {
    Stream *link;
    const char *folder;
    bool is_unpacking;
    const char *likely_disk;
    GError *failure;
} Transfer;

void moving_use_link(const char *socket_path)
{
    link_socket = socket_path;
}

static int open_file(const Transfer *transfer, const json_t *event, GError **error)
{
    const char *name = json_get_string(event, "file");
    if (!name || !g_regex_match_simple(FILE_PATTERN, name, 0, 0)) {
        error_set(error, ERROR_PROTOCOL, "an archive has a file with a bad name");
        return -1;
    }
    g_autofree char *path = path_join(transfer->folder, name);
    if (!transfer->is_unpacking)
        return file_open(path, O_RDONLY, 0, error);
    g_autofree char *parent = g_path_get_dirname(path);
    mode_t mode = (mode_t)json_get_int(event, "mode") & 0755;
    storage_make_room(0);
    if (transfer->likely_disk && g_str_equal(name, "disk"))
        storage_clone(transfer->likely_disk, path, mode, NULL);
    return directory_make(parent, 0755, error) ? file_open(path, O_RDWR | O_CREAT, mode, error)
                                               : -1;
}

static bool pass_file(json_t *event, void *data)
{
    Transfer *transfer = data;
    auto_fd int fd = open_file(transfer, event, &transfer->failure);
    return fd >= 0 && socket_send_fd(stream_fd(transfer->link), fd, deadline_in(DESCRIPTOR_TIMEOUT),
                                     &transfer->failure);
}

static json_t *run(Transfer transfer, const char *method, json_t *params, GError **error)
{
    int fd = socket_connect_unix(link_socket, error);
    if (fd < 0)
        return NULL;
    g_autoptr(Stream) link = transfer.link = stream_new(fd);
    RpcRequest request = {method, params, deadline_in(ARCHIVE_TIMEOUT), pass_file, &transfer};
    json_t *result = rpc_call(link, &request, error);
    if (transfer.failure) {
        g_clear_error(error);
        g_propagate_error(error, transfer.failure);
    }
    return result;
}

/* What a snapshot's folder says of this host's copy alone stays behind. */
static void list_files(const char *folder, const char *inner, json_t *files, GPtrArray *folders)
{
    static const char *const local[] = {"retained", "stamps.json", NULL};
    g_autofree char *parent = path_join(folder, inner);
    g_auto(GStrv) names = directory_list(parent);
    for (char **name = names; *name; name++) {
        g_autofree char *file = path_join(inner, *name);
        g_autofree char *path = path_join(folder, file);
        struct stat status = {0};
        lstat(path, &status);
        if (S_ISDIR(status.st_mode))
            g_ptr_array_add(folders, g_steal_pointer(&file));
        else if (!g_strv_contains(local, file))
            json_array_append_new(
                files, json_pack("{s:s, s:i}", "file", file, "mode", status.st_mode & 0777));
    }
}

/* `params` has archive_id and parents. Returns archive.put's result. */
static json_t *folder_pack(const char *folder, const json_t *params, GError **error)
{
    json_t *files = json_array();
    auto_json json_t *request = json_deep_copy(params);
    json_object_set_new(request, "files", files);
    g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(folders, g_strdup(""));
    for (guint i = 0; i < folders->len; i++)
        list_files(folder, folders->pdata[i], files, folders);
    if (json_array_size(files) > 0)
        return run((Transfer){.folder = folder}, LINK_PACK, request, error);
    error_set(error, ERROR_NOT_FOUND, "this node has no %s", json_get_string(params, "name"));
    return NULL;
}

/* If `image` is here, only the parts of the file `disk` that differ from it are fetched. */
static bool folder_unpack(const char *archive_id, const char *image, const Draft *draft,
                          GError **error)
{
    g_autofree char *disk = image_disk(image, NULL);
    auto_json json_t *request = json_pack("{s:s}", "archive_id", archive_id);
    auto_json json_t *result =
        run((Transfer){.folder = draft, .is_unpacking = true, .likely_disk = disk}, LINK_UNPACK,
            request, error);
    return result != NULL;
}

/* ---- The methods. */

static bool decode(const RpcCall *rpc, ArchiveCall *ret, GError **error)
{
    *ret = (ArchiveCall){0};
    codec_decode(&archive_call_codec, rpc->params, ret);
    if (!ret->name || !g_regex_match_simple(NAME_PATTERN, ret->name, 0, 0))
        return fail(error, ERROR_INVALID, "`name` is malformed");
    return true;
}

static bool check_archive_id(const char *id, GError **error)
{
    return id_is_valid(id, "arc_") || fail(error, ERROR_INVALID, "`archive_id` is malformed");
}

static const char *id_in(const char *name)
{
    return strchr(name, '/') + 1;
}

static json_t *describe(const Machine *machine, bool has_memory, const char *image)
{
    g_autofree char *disk = image_disk(image, NULL);
    g_autofree char *kind = machine_kind(machine);
    json_t *description = json_pack(
        "{s:i, s:o, s:o*}", "protocol", PROTOCOL_LATEST, "needs",
        has_memory ? json_pack("[s+, s+]", "kernels/", machine->kernel, "bundles/", machine->bundle)
                   : json_array(),
        "image", disk ? json_sprintf("images/%s", strchr(image, ':') + 1) : NULL);
    if (has_memory)
        host_kind_put(description, kind);
    return description;
}

static json_t *handle_describe(RpcCall *rpc, GError **error)
{
    ArchiveCall call;
    if (!decode(rpc, &call, error))
        return NULL;
    const char *name = call.name;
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
                    sandbox->state == STATE_SUSPENDED, sandbox->image);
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

static json_t *handle_put(RpcCall *rpc, GError **error)
{
    ArchiveCall call;
    if (!decode(rpc, &call, error) || !check_archive_id(call.archive_id, error))
        return NULL;
    const char *name = call.name;
    bool is_sandbox = g_str_has_prefix(name, "sandboxes/");
    if (!is_sandbox && !g_str_has_prefix(name, "snapshots/")) {
        g_autofree char *folder = pool_path(name);
        return folder_pack(folder, rpc->params, error);
    }
    g_autoptr(Snapshot) snapshot =
        is_sandbox ? open_sandbox(id_in(name), error) : snapshot_open(id_in(name), error);
    json_t *result = snapshot && verify(snapshot, error)
                         ? folder_pack(snapshot->folder, rpc->params, error)
                         : NULL;
    housekeeping_kick();
    return result;
}

/* Another call may get there first. */
static bool fetch(const char *archive_id, const char *image, const char *folder, GError **error)
{
    g_autoptr(Draft) draft = check_archive_id(archive_id, error) ? draft_new(error) : NULL;
    if (!draft || !folder_unpack(archive_id, image, draft, error))
        return false;
    g_autoptr(GError) cause = NULL;
    return draft_publish(draft, folder, &cause) || file_exists(folder) ||
           fail(error, error_code(cause), "%s", cause->message);
}

static json_t *handle_get(RpcCall *rpc, GError **error)
{
    ArchiveCall call;
    if (!decode(rpc, &call, error) || (g_str_has_prefix(call.name, "sandboxes/") &&
                                       !fail(error, ERROR_INVALID, "a sandbox is imported")))
        return NULL;
    g_autofree char *folder = pool_path(call.name);
    /* One that has been evicted may still be here, unmarked, and about to be collected. */
    g_autoptr(Snapshot) snapshot =
        g_str_has_prefix(call.name, "snapshots/") ? snapshot_reserve(id_in(call.name)) : NULL;
    g_autofree char *mark = path_join(folder, "retained");
    return (file_exists(folder) || fetch(call.archive_id, call.image, folder, error)) &&
                   (!snapshot || file_ensure(mark, "", 0, 0600, error))
               ? json_object()
               : NULL;
}

static Snapshot *open_source(const SandboxCall *call, GError **error)
{
    g_autofree char *id = id_new(SLEEP_PREFIX);
    g_autoptr(Snapshot) reservation = snapshot_reserve(id);
    return fetch(call->archive_id, call->source.image, reservation->folder, error)
               ? snapshot_open(id, error)
               : NULL;
}

static int64_t generation_of(const LocalSandbox *sandbox)
{
    return sandbox->epoch >> GENERATION_SHIFT;
}

/* Leaves *ret_kept NULL unless the sandbox is here with that generation or a later one. */
static bool evict(const RpcCall *rpc, SandboxCall *ret_call, HeldSandbox **ret_kept, GError **error)
{
    if (!sandbox_call_decode(rpc->params, ret_call, error))
        return false;
    if (!ret_call->sandbox_id)
        return fail(error, ERROR_INVALID, "`sandbox_id` is missing");
    g_autoptr(HeldSandbox) sandbox = registry_hold(ret_call->sandbox_id, NULL);
    if (!sandbox || generation_of(sandbox) >= ret_call->generation) {
        *ret_kept = g_steal_pointer(&sandbox);
        return true;
    }
    log_info("%s is no longer this worker's", sandbox->id);
    return sandbox_delete(sandbox, error) && storage_sync_trash(error);
}

static json_t *handle_evict(RpcCall *rpc, GError **error)
{
    g_autoptr(HeldSandbox) kept = NULL;
    return evict(rpc, &(SandboxCall){0}, &kept, error) ? json_object() : NULL;
}

static json_t *import(const SandboxCall *call, Snapshot *source, GError **error)
{
    g_autoptr(HeldSandbox) sandbox = sandbox_new(call->sandbox_id);
    if (!registry_add(sandbox)) {
        error_set(error, ERROR_CONFLICT, "the sandbox is being imported already");
        return NULL;
    }
    sandbox->epoch = call->generation << GENERATION_SHIFT;
    sandbox_network_begin(sandbox, call->network);
    mounts_begin(sandbox, call);
    if (sandbox_make_home(sandbox, &source->manifest, error) && mounts_establish(sandbox, error) &&
        provenance_write(sandbox->folder, call->provenance, error)) {
        if (call->vcpu > 0)
            sandbox->cpu_quota = call->vcpu;
        if (sandbox_rollback(sandbox, source, error))
            return sandbox_status(sandbox);
    }
    sandbox_scrap(sandbox);
    return NULL;
}

static json_t *handle_import(RpcCall *rpc, GError **error)
{
    g_autoptr(HeldSandbox) kept = NULL;
    SandboxCall call;
    if (!evict(rpc, &call, &kept, error))
        return NULL;
    if (kept && generation_of(kept) > call.generation) {
        error_set(error, ERROR_CONFLICT, "this node has a later generation of the sandbox");
        return NULL;
    }
    if (kept)
        return sandbox_status(kept);
    g_autoptr(Snapshot) source = open_source(&call, error);
    json_t *status = source ? import(&call, source, error) : NULL;
    housekeeping_kick();
    return status;
}

const RpcMethod moving_methods[] = {
    {WORKER_ARCHIVE_DESCRIBE, handle_describe}, {WORKER_ARCHIVE_PUT, handle_put},
    {WORKER_ARCHIVE_GET, handle_get},           {WORKER_SANDBOX_IMPORT, handle_import},
    {WORKER_SANDBOX_EVICT, handle_evict},       {0},
};
