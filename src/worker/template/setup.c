#include "worker/template/setup.h"

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/tool.h"
#include "worker/jail/bundle.h"
#include "worker/jail/cgroup.h"
#include "worker/settings.h"
#include "worker/state_dir.h"
#include "worker/template/base.h"
#include "worker/template/image.h"
#include "worker/template/kernel.h"

#include <sys/stat.h>

#define FORMAT 1
#define DEFAULTS "defaults.json"

static const char packages[] =
    "--include=bash,ca-certificates,curl,git,iproute2,mount,netbase,passwd,procps,"
    "python-is-python3,python3,python3-pip,python3-venv,sudo";

/* Runs with the new root in $1. The host's resolver and name, which mmdebstrap copies in, go. */
static const char customize[] = "--customize-hook=set -e; cd \"$1\"\n"
                                "chroot . useradd --create-home --shell /bin/bash --uid 1000 user\n"
                                "echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >etc/sudoers.d/user\n"
                                "chmod 440 etc/sudoers.d/user\n"
                                "printf '[global]\\nbreak-system-packages = "
                                "true\\nroot-user-action = ignore\\n' >etc/pip.conf\n"
                                "rm -f etc/resolv.conf etc/hostname etc/machine-id";

/* Only what a download needs reaches the build. */
static char **clean_environment(void)
{
    char **environment = g_strdupv((char **)ARGV("PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C"));
    for (const char *const *name = ARGV("http_proxy", "https_proxy", "no_proxy"); *name; name++)
        if (g_getenv(*name))
            environment = g_environ_setenv(environment, *name, g_getenv(*name), TRUE);
    return environment;
}

static bool bootstrap(const char *tree, GError **error)
{
    const char *mirror = worker_settings.debian_mirror;
    g_autoptr(GUri) uri = mirror ? g_uri_parse(mirror, G_URI_FLAGS_NONE, NULL) : NULL;
    if (mirror && (!uri || g_uri_get_userinfo(uri)))
        return fail(error, ERROR_INVALID,
                    "debian-mirror must be a URL with no password, since guests can read it");
    g_autofree char *system = g_get_os_info(G_OS_INFO_KEY_ID);
    g_autofree char *release = g_get_os_info(G_OS_INFO_KEY_VERSION_CODENAME);
    g_auto(GStrv) environment = clean_environment();
    return tool_run(
        ARGV("unshare", "--mount", "mmdebstrap", "--mode=root", "--variant=apt", packages,
             "--dpkgopt=path-exclude=/usr/share/doc/*",
             "--dpkgopt=path-include=/usr/share/doc/*/copyright",
             "--dpkgopt=path-exclude=/usr/share/man/*",
             "--dpkgopt=path-exclude=/usr/share/locale/*", customize,
             release && g_strcmp0(system, "debian") == 0 ? release : "stable", tree, mirror),
        &(ToolOptions){.environment = (const char *const *)environment, .shows_progress = true},
        NULL, error);
}

/* Builds the image of the `seed` template from Debian's packages. Returns its name. */
static char *seed_build(GError **error)
{
    g_autoptr(Draft) scratch = draft_new(error);
    g_autoptr(Draft) draft = scratch ? draft_new(error) : NULL;
    if (!draft)
        return NULL;
    g_autofree char *tree = path_join(scratch, "root");
    g_autofree char *disk = path_join(draft, "disk");
    return bootstrap(tree, error) && image_format(tree, disk, true, error)
               ? image_publish(draft, error)
               : NULL;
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
    log_info("fetching Debian's cloud kernel");
    return set_default(defaults, "kernel", kernel_fetch_debian(error), error);
}

static bool ensure_seed(json_t *defaults, bool refreshes, GError **error)
{
    g_autofree char *disk = image_disk(json_get_string(defaults, "seed_image"), NULL);
    if (disk && !refreshes)
        return true;
    log_info("building the seed template; this takes a minute or two");
    return set_default(defaults, "seed_image", seed_build(error), error);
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
