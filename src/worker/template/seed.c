#include "worker/template/seed.h"

#include "base/file.h"
#include "base/tool.h"
#include "worker/settings.h"
#include "worker/template/image.h"

#include <sys/stat.h>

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

char *seed_build(GError **error)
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
