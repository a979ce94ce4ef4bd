#include "worker/template/base.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/thread.h"
#include "worker/runtime/agent_link.h"
#include "worker/runtime/hardware.h"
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
/* Leaves the CPU to the first command of the sandbox that lacked the base. */
#define LULL SECONDS(1)

static const char *common_inputs;
static GMutex lock;
static GCond boot_ended;
static GHashTable *booting; /* ids */
static GHashTable *orders;  /* from an Order under way to the id of its floor */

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
    booting = booting ?: g_hash_table_new(g_str_hash, g_str_equal);
    orders = orders ?: g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

static char *base_id(const Manifest *manifest)
{
    auto_json json_t *inputs = json_pack(
        "[s, s, o, o, o]", manifest->image, common_inputs, machine_to_json(&manifest->machine),
        shape_to_json(manifest->shape), shape_to_json(manifest->ceiling));
    g_autofree char *text = json_format(inputs);
    g_autofree char *digest = digest_bytes(text, strlen(text));
    return g_strdup_printf(BASE_PREFIX "%.32s", digest);
}

static Manifest describe(const char *image, const Machine *machine, Shape shape)
{
    Manifest manifest = {*machine, shape, .has_memory = true,
                         .ceiling = hardware_ceiling(machine, shape), .is_resizable = true};
    g_strlcpy(manifest.image, image, sizeof manifest.image);
    return manifest;
}

/* A filesystem cannot shrink while it is mounted, so the floor's disk is no larger than the image.
 */
static Manifest describe_floor(const Manifest *wanted)
{
    Manifest floor = describe(wanted->image, &wanted->machine, wanted->shape);
    floor.shape = shape_fill(hardware_floor(&floor.machine, floor.ceiling), wanted->shape);
    g_autofree char *disk = image_disk(wanted->image, NULL);
    struct stat status;
    if (disk && stat(disk, &status) == 0)
        floor.shape.disk_mib = MIN(floor.shape.disk_mib, (status.st_size + MIB(1) - 1) / MIB(1));
    return floor;
}

static bool boot(Vm *vm, const char *folder, GError **error)
{
    return vm_run(vm, folder, NULL, error) &&
           agent_handshake(vm, HANDSHAKE_NEW_TOKEN | LINK_HANDSHAKE_NEW_IDENTITY, "template",
                           BOOT_TIMEOUT, error);
}

static bool grow(Vm *vm, const char *folder, const Snapshot *floor, Shape shape, GError **error)
{
    Shape before = floor->manifest.shape;
    memcpy(vm->token, floor->manifest.token, sizeof vm->token);
    return vm_run(vm, folder, floor->folder, error) &&
           agent_handshake(vm, HANDSHAKE_NEW_TOKEN, "template", BOOT_TIMEOUT, error) &&
           (shape.disk_mib == before.disk_mib || vm_grow_disk(vm, shape.disk_mib, error)) &&
           agent_resize(vm, before, shape, error);
}

/* Boots the image if `floor` is NULL. */
static Snapshot *make_base(const char *id, Manifest manifest, const Snapshot *floor, GError **error)
{
    Shape shape = manifest.shape;
    if (!floor)
        log_info("booting %.19s once for up to %" PRId64 " vCPU and %" PRId64 " MiB of memory",
                 manifest.image, manifest.ceiling.vcpu, manifest.ceiling.memory_mib);
    storage_make_room(0);
    g_autoptr(Draft) folder = draft_new(error);
    g_autoptr(Draft) draft = folder ? draft_new(error) : NULL;
    g_autofree char *disk = draft ? path_join(folder, "disk") : NULL;
    if (!disk || !(floor ? snapshot_clone_disk(floor, disk, error)
                         : image_clone_disk(manifest.image, shape.disk_mib, disk, error)))
        return NULL;
    g_autoptr(Vm) vm = vm_prepare(&manifest.machine, &manifest.ceiling, !floor, error);
    if (!vm || !vm_set_limits(vm, shape, shape.vcpu, error) ||
        !vm_watch(vm, folder, NULL, NULL, error) ||
        !(floor ? grow(vm, folder, floor, shape, error) : boot(vm, folder, error)) ||
        !agent_warm_up(vm, BOOT_TIMEOUT, error) ||
        !agent_ask(vm, LINK_KIND_SYNC, BOOT_TIMEOUT, error) || !vm_set_paused(vm, true, error) ||
        !capture_memory(vm, floor, false, draft, error) ||
        !capture_file(folder, "disk", draft, error)) {
        vm_abandon(&vm, folder, error);
        error_prefix(error, "cannot boot the template");
        return NULL;
    }
    memcpy(manifest.token, vm->token, sizeof manifest.token);
    g_clear_pointer(&vm, vm_free);
    return snapshot_publish(draft, id, &manifest, floor, true, error);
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

static Snapshot *find(const Manifest *manifest)
{
    g_autofree char *id = base_id(manifest);
    return open_whole(id, false);
}

static Snapshot *open_or_make(const Manifest *manifest, const Snapshot *floor, GError **error)
{
    g_autofree char *id = base_id(manifest);
    Snapshot *base = open_whole(id, false);
    if (base)
        return base;
    set_booting(id, true);
    base = open_whole(id, true);
    g_autofree char *folder = pool_path("snapshots", id);
    if (!base && file_exists(folder))
        error_set(error, ERROR_PRECONDITION,
                  "the template's snapshot is damaged; it is made anew once no sandbox uses it");
    else if (!base)
        base = make_base(id, *manifest, floor, error);
    set_booting(id, false);
    return base;
}

Snapshot *base_open_floor(const Manifest *wanted, GError **error)
{
    Manifest floor = describe_floor(wanted);
    return open_or_make(&floor, NULL, error);
}

Snapshot *base_open(const char *image, const Machine *machine, const Shape *shape, GError **error)
{
    Manifest wanted = describe(image, machine, *shape);
    Snapshot *base = find(&wanted);
    g_autoptr(Snapshot) floor = base ? NULL : base_open_floor(&wanted, error);
    return floor ? open_or_make(&wanted, floor, error) : base;
}

Snapshot *base_find_nearest(const Manifest *wanted)
{
    Manifest exact = describe(wanted->image, &wanted->machine, wanted->shape);
    Snapshot *base = find(&exact);
    if (base)
        return base;
    Manifest usual = describe(exact.image, &exact.machine, machine_default_shape(&exact.machine));
    if (shape_equal(&usual.ceiling, &exact.ceiling) &&
        usual.shape.memory_mib <= exact.shape.memory_mib &&
        usual.shape.disk_mib <= exact.shape.disk_mib)
        base = find(&usual);
    Manifest floor = describe_floor(wanted);
    return base ?: find(&floor);
}

typedef struct {
    Manifest wanted;
    bool is_urgent;
} Order;

static char *floor_id(const Manifest *wanted)
{
    Manifest floor = describe_floor(wanted);
    return base_id(&floor);
}

static void *make_ordered(void *data)
{
    g_autofree Order *order = data;
    const Manifest *wanted = &order->wanted;
    if (!order->is_urgent)
        g_usleep(LULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(Snapshot) base = base_open(wanted->image, &wanted->machine, &wanted->shape, &error);
    if (!base)
        log_debug("cannot make a base of %.19s: %s", wanted->image, error->message);
    SCOPE_LOCK(&lock);
    g_hash_table_remove(orders, order);
    return NULL;
}

static gboolean is_same_id(G_GNUC_UNUSED void *order, void *id, void *other_id)
{
    return g_str_equal(id, other_id);
}

bool base_start_making(const Manifest *wanted, bool is_urgent)
{
    g_autofree char *id = floor_id(wanted);
    g_autofree Order *order = g_memdup2(&(Order){*wanted, is_urgent}, sizeof *order);
    SCOPE_LOCK(&lock);
    if (g_hash_table_size(orders) >= BOOTS_AT_ONCE || g_hash_table_contains(booting, id) ||
        g_hash_table_find(orders, is_same_id, id) ||
        !thread_start("base", make_ordered, order, NULL))
        return false;
    return g_hash_table_insert(orders, g_steal_pointer(&order), g_steal_pointer(&id));
}

static bool is_outdated(const char *id)
{
    g_autoptr(Snapshot) base = snapshot_open(id, NULL);
    if (!base)
        return true;
    const Manifest *manifest = &base->manifest;
    g_autofree char *current_id = base_id(manifest);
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
