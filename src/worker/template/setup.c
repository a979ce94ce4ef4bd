#include "worker/template/setup.h"

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/portable.h"
#include "base/tool.h"
#include "worker/jail/bundle.h"
#include "worker/jail/cgroup.h"
#include "worker/settings.h"
#include "worker/state_dir.h"
#include "worker/template/base.h"
#include "worker/template/debian.h"
#include "worker/template/image.h"
#include "worker/template/kernel.h"

#define FORMAT 1
#define DEFAULTS "defaults.json"

/* Both return the name of the `seed` template's image. */
static char *seed_build(GError **error)
{
    log_info("building the seed template; this takes a minute or two");
    g_autoptr(Draft) scratch = draft_new(error);
    g_autoptr(Draft) draft = scratch ? draft_new(error) : NULL;
    if (!draft)
        return NULL;
    g_autofree char *tree = debian_bootstrap_seed(scratch, error);
    g_autofree char *disk = path_join(draft, "disk");
    return tree && image_format(tree, disk, true, error) ? image_publish(draft, error) : NULL;
}

static char *seed_copy(const char *source, GError **error)
{
    log_info("copying the seed template");
    g_autoptr(Draft) draft = draft_new(error);
    g_autofree char *disk = draft ? path_join(draft, "disk") : NULL;
    return disk && tool_run(ARGV("cp", "--sparse=always", "--no-preserve=mode", source, disk), NULL,
                            NULL, error)
               ? image_publish(draft, error)
               : NULL;
}

static char *kernel_fetch(GError **error)
{
    log_info("fetching Debian's cloud kernel");
    g_autoptr(Draft) scratch = draft_new(error);
    g_autofree char *path = scratch ? debian_fetch_kernel(scratch, error) : NULL;
    return path ? kernel_import(path, error) : NULL;
}

static json_t *read_defaults(GError **error)
{
    g_autofree char *path = pool_path(DEFAULTS);
    return file_exists(path) ? state_read_document(path, FORMAT, error)
                             : json_pack("{s:i}", "format", FORMAT);
}

/* Takes `value`, which is NULL after a failure. */
static bool set_default(json_t *defaults, const char *key, char *value, GError **error)
{
    g_autofree char *owned = value;
    g_autofree char *path = pool_path(DEFAULTS);
    if (!owned)
        return false;
    if (g_strcmp0(json_get_string(defaults, key), owned) == 0)
        return true;
    json_object_set_new(defaults, key, json_string(owned));
    return file_replace_json(path, defaults, error);
}

static bool ensure_kernel(json_t *defaults, bool refreshes, GError **error)
{
    if (worker_settings.kernel)
        return set_default(defaults, "kernel", kernel_import(worker_settings.kernel, error), error);
    if (json_get_string(defaults, "kernel") && !refreshes)
        return true;
    g_autofree char *carried = portable_path(PORTABLE_KERNEL);
    return set_default(defaults, "kernel",
                       carried ? kernel_copy(carried, error) : kernel_fetch(error), error);
}

static bool ensure_seed(json_t *defaults, bool refreshes, GError **error)
{
    g_autofree char *disk = image_disk(json_get_string(defaults, "seed_image"), NULL);
    if (disk && !refreshes)
        return true;
    g_autofree char *carried = portable_path(PORTABLE_SEED);
    return set_default(defaults, "seed_image",
                       carried ? seed_copy(carried, error) : seed_build(error), error);
}

char *setup_host(bool refreshes, GError **error)
{
    if (!machines_check_accelerator(error) || !cgroups_open(error) || !storage_open(error))
        return NULL;
    auto_json json_t *defaults = read_defaults(error);
    if (!defaults || !ensure_kernel(defaults, refreshes, error))
        return NULL;
    const char *kernel = json_get_string(defaults, "kernel");
    g_autofree char *initramfs = kernel_make_initramfs(kernel, error);
    if (!initramfs || !machines_find(kernel, error) || !ensure_seed(defaults, refreshes, error))
        return NULL;
    bases_init(initramfs);
    return g_strdup(json_get_string(defaults, "seed_image"));
}

bool setup_seed_base(const char *seed_image, GError **error)
{
    const Machine *machine = machine_choose(NULL, NULL);
    Shape shape = machine_default_shape(machine);
    g_autoptr(Snapshot) base = base_open(seed_image, machine, &shape, error);
    return base != NULL;
}

bool setup_is_done(void)
{
    auto_json json_t *defaults = read_defaults(NULL);
    return json_get_string(defaults, "seed_image") != NULL;
}

/* Adds what the machine of each `document` under `kind` names. False if one cannot be read. */
static bool add_needs(const char *kind, const char *document, GHashTable *needed)
{
    g_autofree char *folder = pool_path(kind);
    g_auto(GStrv) names = directory_list(folder);
    for (char **name = names; *name; name++) {
        g_autofree char *path = path_join(folder, *name, document);
        auto_json json_t *json = file_read_json(path, NULL);
        Machine machine;
        if (!machine_read(json_object_get(json, "machine"), &machine, NULL))
            return false;
        g_hash_table_add(needed, g_strdup(machine.bundle));
        g_hash_table_add(needed, g_strdup(machine.kernel));
    }
    return true;
}

static void discard_unneeded(const char *kind, GHashTable *needed)
{
    g_autofree char *folder = pool_path(kind);
    g_auto(GStrv) names = directory_list(folder);
    for (char **name = names; *name; name++) {
        g_autofree char *path = path_join(folder, *name);
        g_autoptr(GError) error = NULL;
        if (!g_hash_table_contains(needed, *name) && !bundle_is_current(*name) &&
            !storage_discard(path, &error))
            log_warning("%s", error->message);
    }
}

void setup_collect(void)
{
    g_autoptr(GHashTable) needed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_hash_table_add(needed, g_strdup(machine_choose(NULL, NULL)->kernel));
    bases_collect();
    snapshots_collect();
    if (add_needs("snapshots", "manifest.json", needed) &&
        add_needs("sandboxes", "record.json", needed)) {
        discard_unneeded("bundles", needed);
        discard_unneeded("kernels", needed);
    }
}
