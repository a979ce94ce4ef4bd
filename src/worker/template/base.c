#include "worker/template/base.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "worker/runtime/agent_link.h"
#include "worker/snapshot/capture.h"
#include "worker/snapshot/storage.h"
#include "worker/state_dir.h"
#include "worker/template/image.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#define BASES_MAX 32
#define BOOTS_AT_ONCE 4

static const char *common_inputs;
static GMutex lock;
static GCond boot_ended;
static GHashTable *booting; /* ids */

/* The host's kernel and microcode decide which registers and mitigations a guest is offered. A base
 * from before an update would lack new ones for ever, or have some that KVM now refuses. */
void bases_init(const char *initramfs_digest)
{
    struct utsname host = {0};
    uname(&host);
    g_autofree char *microcode =
        file_read("/sys/devices/system/cpu/cpu0/microcode/version", 64, NULL, NULL);
    g_autofree char *inputs =
        g_strjoin(" ", initramfs_digest, host.release, host.version, microcode, NULL);
    common_inputs = g_intern_string(inputs);
    if (!booting)
        booting = g_hash_table_new(g_str_hash, g_str_equal);
}

static char *base_id(const char *image, const Machine *machine, const Shape *shape)
{
    auto_json json_t *inputs = json_pack("[s, s, o, o]", image, common_inputs,
                                         machine_to_json(machine), shape_to_json(*shape));
    g_autofree char *text = json_format(inputs);
    g_autofree char *digest = digest_bytes(text, strlen(text));
    return g_strdup_printf(BASE_PREFIX "%.32s", digest);
}

static bool boot_and_pause(Vm *vm, const char *folder, GError **error)
{
    return vm_watch(vm, folder, NULL, NULL, error) && vm_run(vm, folder, NULL, error) &&
           agent_handshake(vm, HANDSHAKE_NEW_TOKEN | LINK_HANDSHAKE_NEW_IDENTITY, "template",
                           BOOT_TIMEOUT, error) &&
           agent_warm_up(vm, BOOT_TIMEOUT, error) &&
           agent_ask(vm, LINK_KIND_SYNC, BOOT_TIMEOUT, error) && vm_set_paused(vm, true, error);
}

static Snapshot *make_base(const char *id, Manifest *manifest, GError **error)
{
    const Shape *shape = &manifest->shape;
    log_info("booting %.19s once for %" PRId64 " vCPU, %" PRId64 " MiB of memory and %" PRId64
             " MiB of disk",
             manifest->image, shape->vcpu, shape->memory_mib, shape->disk_mib);
    storage_make_room(0);
    g_autoptr(Draft) folder = draft_new(error);
    g_autoptr(Draft) draft = folder ? draft_new(error) : NULL;
    g_autofree char *disk = draft ? path_join(folder, "disk") : NULL;
    if (!disk || !image_clone_disk(manifest->image, shape->disk_mib, disk, error))
        return NULL;
    g_autoptr(Vm) vm = vm_prepare(&manifest->machine, shape, true, error);
    if (!vm || !boot_and_pause(vm, folder, error) ||
        !capture_memory(vm, NULL, false, draft, error) ||
        !capture_file(folder, "disk", draft, error)) {
        vm_abandon(&vm, folder, error);
        error_prefix(error, "cannot boot the template");
        return NULL;
    }
    memcpy(manifest->token, vm->token, sizeof manifest->token);
    g_clear_pointer(&vm, vm_free);
    return snapshot_publish(draft, id, manifest, NULL, true, error);
}

/* A damaged one is only a cache entry, and makes way for a new boot. */
static Snapshot *open_whole(const char *id, bool discards_damaged)
{
    g_autoptr(Snapshot) base = snapshot_open(id, NULL);
    if (base && snapshot_check_restorable(base, NULL) && snapshot_verify(base, "disk", NULL)) {
        utimensat(AT_FDCWD, base->folder, NULL, 0);
        return g_steal_pointer(&base);
    }
    g_autofree char *folder = pool_path("snapshots", id);
    /* Sandboxes that were restored from it keep it, and so keep its name. */
    g_clear_pointer(&base, snapshot_unref);
    if (discards_damaged && file_exists(folder) && snapshot_release(id, NULL))
        snapshots_collect();
    return NULL;
}

static void set_booting(const char *id, bool is_booting)
{
    SCOPE_LOCK(&lock);
    if (!is_booting) {
        g_hash_table_remove(booting, id);
        g_cond_broadcast(&boot_ended);
        return;
    }
    while (g_hash_table_contains(booting, id) || g_hash_table_size(booting) >= BOOTS_AT_ONCE)
        g_cond_wait(&boot_ended, &lock);
    g_hash_table_add(booting, (void *)id);
}

Snapshot *base_open(const char *image, const Machine *machine, const Shape *shape, GError **error)
{
    g_autofree char *id = base_id(image, machine, shape);
    Snapshot *base = open_whole(id, false);
    if (base)
        return base;
    set_booting(id, true);
    base = open_whole(id, true);
    g_autofree char *folder = pool_path("snapshots", id);
    Manifest manifest = {*machine, *shape, .has_memory = true};
    g_strlcpy(manifest.image, image, sizeof manifest.image);
    if (!base && file_exists(folder))
        error_set(error, ERROR_PRECONDITION,
                  "the template's snapshot is damaged; it is made anew once no sandbox uses it");
    else if (!base)
        base = make_base(id, &manifest, error);
    set_booting(id, false);
    return base;
}

static bool is_outdated(const char *id)
{
    g_autoptr(Snapshot) base = snapshot_open(id, NULL);
    if (!base)
        return true;
    const Manifest *manifest = &base->manifest;
    g_autofree char *current_id = base_id(manifest->image, &manifest->machine, &manifest->shape);
    g_autofree char *disk = image_disk(manifest->image, NULL);
    return !disk || !g_str_equal(id, current_id) || !machine_is_current(&manifest->machine);
}

void bases_collect(void)
{
    g_auto(GStrv) ids = snapshots_retained();
    const char *oldest = NULL;
    time_t oldest_use = 0;
    size_t count = 0;
    for (char **id = ids; *id; id++) {
        g_autofree char *folder = pool_path("snapshots", *id);
        struct stat status;
        if (!g_str_has_prefix(*id, BASE_PREFIX) || stat(folder, &status) < 0)
            continue;
        if (is_outdated(*id)) {
            snapshot_release(*id, NULL);
        } else if (count++ == 0 || status.st_mtime < oldest_use) {
            oldest = *id;
            oldest_use = status.st_mtime;
        }
    }
    if (count > BASES_MAX)
        snapshot_release(oldest, NULL);
}
