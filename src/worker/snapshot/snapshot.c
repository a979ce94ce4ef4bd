#include "worker/snapshot/snapshot.h"

#include "base/cleanup.h"
#include "base/crash_point.h"
#include "base/id.h"
#include "base/log.h"
#include "rpc/worker_methods.h"
#include "worker/runtime/hardware.h"
#include "worker/snapshot/checksums.h"
#include "worker/state_dir.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* 2 adds the ceiling. A snapshot without one is still written as 1, which any worker can take. */
#define FORMAT 2
#define PREFETCH_MAX MIB(256)
#define PREFETCH_STEP MIB(2)
#define MANIFEST "manifest.json"
#define RETAINED "retained"
/* What each file looked like when it was last found whole. Losing this only costs a new check. */
#define STAMPS "stamps.json"

static GMutex lock;

/* How many hold each id. Call with the lock held. */
static GHashTable *holders(void)
{
    static GHashTable *counts;
    if (!counts)
        counts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return counts;
}

const char *const *manifest_files(const Manifest *manifest)
{
    static const char *const all[] = {"memory", "state", "disk", NULL};
    return manifest->has_memory ? all : all + 2;
}

static bool write_json(const char *folder, const char *name, const json_t *value, GError **error)
{
    g_autofree char *path = path_join(folder, name);
    g_autofree char *text = json_format(value);
    return file_write(path, text, strlen(text), 0600, error);
}

static json_t *manifest_to_json(const Manifest *manifest)
{
    g_autofree char *token = hex_encode(manifest->token, sizeof manifest->token);
    bool has_ceiling = manifest->has_memory && manifest->is_resizable;
    return json_pack("{s:i, s:o*, s:o, s:o, s:s, s:s, s:s, s:b, s:I}", "format",
                     has_ceiling ? FORMAT : 1, "ceiling",
                     has_ceiling ? shape_to_json(manifest->ceiling) : NULL, "machine",
                     machine_to_json(&manifest->machine), "shape", shape_to_json(manifest->shape),
                     "image", manifest->image, "owner", manifest->owner, "token", token,
                     "has_memory", manifest->has_memory, "size", manifest->size);
}

static bool manifest_read(const json_t *json, Manifest *ret, GError **error)
{
    const char *image = json_get_string(json, "image");
    const char *owner = json_get_string(json, "owner");
    *ret = (Manifest){.has_memory = json_get_bool(json, "has_memory"),
                      .size = json_get_int(json, "size"),
                      .is_resizable = json_object_get(json, "ceiling") != NULL};
    if (!machine_read(json_object_get(json, "machine"), &ret->machine, error) ||
        !shape_update(json_object_get(json, "shape"), &ret->shape, error) ||
        !hardware_read_ceiling(json, ret->shape, &ret->ceiling, error))
        return false;
    if (!image || !owner || !ret->shape.vcpu || !ret->shape.memory_mib || !ret->shape.disk_mib ||
        !hex_decode(json_get_string(json, "token"), ret->token, sizeof ret->token))
        return fail(error, ERROR_INVALID, "a part of it is missing");
    g_strlcpy(ret->image, image, sizeof ret->image);
    g_strlcpy(ret->owner, owner, sizeof ret->owner);
    return true;
}

static Snapshot *load(const char *id)
{
    Snapshot *snapshot = g_atomic_rc_box_new0(Snapshot);
    snapshot->id = g_strdup(id);
    snapshot->is_base = g_str_has_prefix(id, BASE_PREFIX);
    snapshot->folder = pool_path("snapshots", id);
    g_autofree char *manifest_path = path_join(snapshot->folder, MANIFEST);
    g_autoptr(GError) cause = NULL;
    auto_json json_t *json = state_read_document(manifest_path, FORMAT, &cause);
    if (json && manifest_read(json, &snapshot->manifest, &cause))
        return snapshot;
    snapshot->manifest = (Manifest){0};
    if (file_exists(snapshot->folder))
        error_set(&snapshot->fault, ERROR_PRECONDITION,
                  "the manifest of snapshot %s is damaged: %s", id, cause->message);
    else
        error_set(&snapshot->fault, ERROR_NOT_FOUND, "snapshot %s does not exist", id);
    return snapshot;
}

static void hold_id(const char *id, int change)
{
    SCOPE_LOCK(&lock);
    int count = GPOINTER_TO_INT(g_hash_table_lookup(holders(), id)) + change;
    if (count > 0)
        g_hash_table_replace(holders(), g_strdup(id), GINT_TO_POINTER(count));
    else
        g_hash_table_remove(holders(), id);
}

Snapshot *snapshot_reserve(const char *id)
{
    hold_id(id, 1);
    return load(id);
}

static bool check_readable(const Snapshot *snapshot, GError **error)
{
    if (snapshot->fault)
        g_propagate_error(error, g_error_copy(snapshot->fault));
    return !snapshot->fault;
}

Snapshot *snapshot_open(const char *id, GError **error)
{
    g_autoptr(Snapshot) snapshot = snapshot_reserve(id);
    return check_readable(snapshot, error) ? g_steal_pointer(&snapshot) : NULL;
}

Snapshot *snapshot_ref(Snapshot *snapshot)
{
    return g_atomic_rc_box_acquire(snapshot);
}

static void snapshot_done(void *data)
{
    Snapshot *snapshot = data;
    hold_id(snapshot->id, -1);
    g_clear_error(&snapshot->fault);
    g_free(snapshot->id);
    g_free(snapshot->folder);
}

void snapshot_unref(Snapshot *snapshot)
{
    if (snapshot)
        g_atomic_rc_box_release_full(snapshot, snapshot_done);
}

/* Any write, truncation or replacement of a file changes its stamp. */
static char *stamp_of(const char *path, int64_t *ret_size)
{
    struct stat status = {0};
    stat(path, &status);
    if (ret_size)
        *ret_size = status.st_size;
    return g_strdup_printf("%ju %jd.%ld", (uintmax_t)status.st_ino, (intmax_t)status.st_ctim.tv_sec,
                           status.st_ctim.tv_nsec);
}

static bool seal(const Draft *draft, Manifest manifest, const Snapshot *parent, GError **error)
{
    auto_json json_t *stamps = json_object();
    manifest.size = 0;
    machine_note_save(&manifest.machine);
    for (const char *const *file = manifest_files(&manifest); *file; file++) {
        g_autofree char *path = path_join(draft, *file);
        g_autofree char *parent_path = parent ? path_join(parent->folder, *file) : NULL;
        if (!checksums_write(path, parent_path, &manifest.size, error))
            return false;
        g_autofree char *stamp = stamp_of(path, NULL);
        json_object_set_new(stamps, *file, json_string(stamp));
    }
    auto_json json_t *json = manifest_to_json(&manifest);
    return write_json(draft, STAMPS, stamps, error) && write_json(draft, MANIFEST, json, error);
}

Snapshot *snapshot_publish(const Draft *draft, const char *id, const Manifest *manifest,
                           const Snapshot *parent, bool retains, GError **error)
{
    g_autofree char *mark = path_join(draft, RETAINED);
    g_autofree char *folder = pool_path("snapshots", id);
    if (!seal(draft, *manifest, parent, error) ||
        (retains && !file_write(mark, "", 0, 0600, error)))
        return NULL;
    crash_point("snapshot-written");
    hold_id(id, 1);
    Snapshot *snapshot = draft_publish(draft, folder, error) ? snapshot_open(id, error) : NULL;
    hold_id(id, -1);
    crash_point("snapshot-published");
    return snapshot;
}

bool snapshot_verify(const Snapshot *snapshot, const char *file, GError **error)
{
    g_autofree char *path = path_join(snapshot->folder, file);
    int64_t size = 0;
    g_autofree char *stamp = stamp_of(path, &size);
    g_autofree char *stamps_path = path_join(snapshot->folder, STAMPS);
    auto_json json_t *stamps = file_read_json(stamps_path, NULL);
    if (!check_readable(snapshot, error))
        return false;
    if (g_strcmp0(json_get_string(stamps, file), stamp) == 0)
        return true;
    const Manifest *manifest = &snapshot->manifest;
    int64_t right_size =
        MIB(g_str_equal(file, "disk") ? manifest->shape.disk_mib : manifest->ceiling.memory_mib);
    g_autoptr(GError) cause = NULL;
    if (size != right_size && !g_str_equal(file, "state"))
        error_set(&cause, ERROR_PRECONDITION, "it has %" PRId64 " bytes, not %" PRId64, size,
                  right_size);
    if (cause || !checksums_verify(path, &cause))
        return fail(error, ERROR_PRECONDITION, "the snapshot's %s is damaged: %s", file,
                    cause->message);
    auto_json json_t *updated = json_pack("{s:s}", file, stamp);
    json_object_update_missing(updated, stamps);
    SCOPE_LOCK(&lock);
    file_replace_json(stamps_path, updated, NULL);
    return true;
}

bool snapshot_clone_disk(const Snapshot *snapshot, const char *path, GError **error)
{
    g_autofree char *disk = path_join(snapshot->folder, "disk");
    if (!snapshot_verify(snapshot, "disk", error))
        return false;
    unlink(path);
    return storage_clone(disk, path, 0600, error);
}

bool snapshot_check_restorable(const Snapshot *snapshot, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (check_readable(snapshot, &cause) &&
        machine_check_usable(&snapshot->manifest.machine, &cause) &&
        snapshot_verify(snapshot, "state", &cause) && snapshot_verify(snapshot, "memory", &cause))
        return true;
    error_set(error, ERROR_PRECONDITION, "the saved memory cannot be restored: %s", cause->message);
    error_add_detail(error, "reason", REASON_SNAPSHOT_UNUSABLE);
    return false;
}

void snapshot_prefetch(const Snapshot *snapshot)
{
    g_autofree char *path = path_join(snapshot->folder, "memory");
    auto_fd int fd = file_open(path, O_RDONLY, 0, NULL);
    off_t left = PREFETCH_MAX;
    for (off_t start, end = 0; left > 0 && (start = lseek(fd, end, SEEK_DATA)) >= 0;) {
        /* The kernel reads no more than its readahead window for one request. */
        end = MIN(lseek(fd, start, SEEK_HOLE), start + PREFETCH_STEP);
        if (end <= start)
            return;
        posix_fadvise(fd, start, end - start, POSIX_FADV_WILLNEED);
        left -= end - start;
    }
}

/* Only a sure absence of the mark may get a snapshot collected. */
static bool is_retained(const char *id)
{
    g_autofree char *mark = pool_path("snapshots", id, RETAINED);
    return file_exists(mark) || errno != ENOENT;
}

bool snapshot_is_retained(const Snapshot *snapshot)
{
    return is_retained(snapshot->id);
}

bool snapshot_has_one_user(const Snapshot *snapshot)
{
    SCOPE_LOCK(&lock);
    return GPOINTER_TO_INT(g_hash_table_lookup(holders(), snapshot->id)) == 1 &&
           !is_retained(snapshot->id);
}

static char **list_snapshots(bool are_retained)
{
    g_autofree char *folder = pool_path("snapshots");
    g_auto(GStrv) ids = directory_list(folder);
    g_autoptr(GStrvBuilder) chosen = g_strv_builder_new();
    for (char **id = ids; *id; id++) {
        if (is_retained(*id) == are_retained)
            g_strv_builder_add(chosen, *id);
    }
    return g_strv_builder_end(chosen);
}

char **snapshots_retained(void)
{
    return list_snapshots(true);
}

bool snapshot_release(const char *id, GError **error)
{
    g_autofree char *folder = pool_path("snapshots", id);
    g_autofree char *mark = path_join(folder, RETAINED);
    SCOPE_LOCK(&lock);
    if (unlink(mark) < 0)
        return errno == ENOENT || fail_errno(error, "cannot release snapshot %s", id);
    return file_sync(folder, error);
}

void snapshots_collect(void)
{
    g_auto(GStrv) ids = list_snapshots(false);
    for (char **id = ids; *id; id++) {
        g_autofree char *folder = pool_path("snapshots", *id);
        g_autofree char *name = random_hex(8);
        g_autofree char *trash = pool_path("trash", name);
        SCOPE_LOCK(&lock);
        if (!g_hash_table_contains(holders(), *id) && !is_retained(*id) &&
            rename(folder, trash) < 0 && errno != ENOENT)
            log_warning("cannot collect snapshot %s: %s", *id, g_strerror(errno));
    }
}
