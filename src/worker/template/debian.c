/* A Debian host gives guests its own release. Any other host gives them the latest release whose
 * own key it has, since Debian stops signing a release with the keys of earlier ones. */
#include "worker/template/debian.h"

#include "base/file.h"
#include "base/tool.h"
#include "worker/settings.h"

#include <string.h>

#define KERNEL_PACKAGE "linux-image-cloud-amd64"
#define KEYRINGS "/usr/share/keyrings/"
#define DEBIAN_SITE "http://deb.debian.org"

/* Where apt finds packages, and the keys that must have signed them. */
typedef struct {
    char *release;
    char *sources, *keyring; /* NULL: the host's own */
} Archive;

static void archive_done(Archive *archive)
{
    g_free(archive->release);
    g_free(archive->sources);
    g_free(archive->keyring);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Archive, archive_done)

/* With package lists of its own, so that the host's are neither needed nor changed. A package that
 * only stands for a kernel gives way to that. */
static const char extract_script[] =
    "set -e; package=$1 sources=$2 keyring=$3; mkdir -p lists/partial none\n"
    "set -- -q -o Dir::State::Lists=\"$PWD/lists\" -o Dir::Cache=\"$PWD\" \\\n"
    "  -o APT::Sandbox::User=root -o Acquire::Languages=none\n"
    "if [ -n \"$sources\" ]; then\n"
    "  echo \"$sources\" >sources.list\n"
    "  set -- \"$@\" -o Dir::Etc::SourceList=\"$PWD/sources.list\" \\\n"
    "    -o Dir::Etc::SourceParts=\"$PWD/none\" -o Dir::Etc::Trusted=\"$keyring\" \\\n"
    "    -o Dir::State::Status=/dev/null\n"
    "fi\n"
    "apt-get \"$@\" update >&2 || true\n"
    "kernel=$(apt-cache \"$@\" depends $package | sed -n 's/^ *Depends: \\(linux-.*\\)/\\1/p')\n"
    "apt-get \"$@\" download ${kernel:-$package} >&2\n"
    "for deb in *.deb; do dpkg-deb --extract \"$deb\" root; done";

/* Returns the folder that has the package's files. */
static char *extract(const Archive *archive, const char *package, const char *scratch,
                     GError **error)
{
    g_autofree char *folder = path_join(scratch, package);
    if (directory_make(folder, 0755, error) &&
        tool_run(ARGV("env", "LC_ALL=C", "sh", "-c", extract_script, "sh", package,
                      archive->sources ?: "", archive->keyring ?: ""),
                 &(ToolOptions){.directory = folder}, NULL, error))
        return path_join(folder, "root");
    error_prefix(error, "cannot fetch %s", package);
    return NULL;
}

/* Ubuntu 22.04's copy of Debian's keys is older than Debian 12. Ubuntu 24.04's is not, and the
 * host's own key vouches for it. */
static char *fetch_keyring(const char *scratch, GError **error)
{
    const Archive noble = {.sources = "deb http://archive.ubuntu.com/ubuntu noble universe",
                           .keyring = KEYRINGS "ubuntu-archive-keyring.gpg"};
    g_autofree char *root = extract(&noble, "debian-archive-keyring", scratch, error);
    return root ? path_join(root, DEBIAN_KEYRING) : NULL;
}

static bool has_key_of(const char *release)
{
    g_autofree char *path = g_strconcat(KEYRINGS "debian-archive-", release, "-stable.gpg", NULL);
    return file_exists(path);
}

static char *sources_of(const char *release)
{
    if (worker_settings.debian_mirror)
        return g_strdup_printf("deb %s %s main", worker_settings.debian_mirror, release);
    return g_strdup_printf("deb " DEBIAN_SITE "/debian %s main\n"
                           "deb " DEBIAN_SITE "/debian %s-updates main\n"
                           "deb " DEBIAN_SITE "/debian-security %s-security main",
                           release, release, release);
}

static bool find_archive(const char *scratch, Archive *archive, GError **error)
{
    const char *mirror = worker_settings.debian_mirror;
    g_autoptr(GUri) uri = mirror ? g_uri_parse(mirror, G_URI_FLAGS_NONE, NULL) : NULL;
    if (mirror && (!uri || g_uri_get_userinfo(uri)))
        return fail(error, ERROR_INVALID,
                    "debian-mirror must be a URL with no password, since guests can read it");
    g_autofree char *system = g_get_os_info(G_OS_INFO_KEY_ID);
    if (g_strcmp0(system, "debian") == 0) {
        archive->release = g_get_os_info(G_OS_INFO_KEY_VERSION_CODENAME) ?: g_strdup("stable");
        return true;
    }
    archive->release = g_strdup(has_key_of("trixie") ? "trixie" : "bookworm");
    archive->sources = sources_of(archive->release);
    archive->keyring =
        has_key_of(archive->release) ? g_strdup(DEBIAN_KEYRING) : fetch_keyring(scratch, error);
    return archive->keyring != NULL;
}

char *debian_fetch_kernel(const char *scratch, GError **error)
{
    g_auto(Archive) archive = {0};
    g_autofree char *root = find_archive(scratch, &archive, error)
                                ? extract(&archive, KERNEL_PACKAGE, scratch, error)
                                : NULL;
    if (!root)
        return NULL;
    g_autofree char *boot = path_join(root, "boot");
    g_auto(GStrv) names = directory_list(boot);
    for (char **name = names; *name; name++)
        if (g_str_has_prefix(*name, "vmlinuz-"))
            return path_join(boot, *name);
    error_set(error, ERROR_PRECONDITION, KERNEL_PACKAGE " holds no kernel; use --kernel");
    return NULL;
}

static const char packages[] =
    "--include=bash,ca-certificates,curl,git,iproute2,mount,netbase,passwd,procps,"
    "python-is-python3,python3,python3-pip,python3-venv,sudo";

/* Runs with the new root in $1. The host's resolver and name, which mmdebstrap copies in, go. */
static const char customize[] =
    "--customize-hook=set -e; cd \"$1\"\n"
    "chroot . useradd --create-home --shell /bin/bash --uid 1000 user\n"
    "echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >etc/sudoers.d/user\n"
    "chmod 440 etc/sudoers.d/user\n"
    "printf '[global]\\nbreak-system-packages = "
    "true\\nroot-user-action = ignore\\n' >etc/pip.conf\n"
    /* So that a login shell, as for each E2B command, starts no program. */
    "sed -i -e 's/$(id -u)/${EUID:-&}/'"
    " -e 's|$(run-parts .* /etc/profile.d)|/etc/profile.d/*.sh|' etc/profile\n"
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

char *debian_bootstrap_seed(const char *scratch, GError **error)
{
    g_auto(Archive) archive = {0};
    if (!find_archive(scratch, &archive, error))
        return NULL;
    g_autofree char *tree = path_join(scratch, "root");
    g_autofree char *keyring = g_strconcat("--keyring=", archive.keyring, NULL);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, "unshare", "--mount", "mmdebstrap", "--mode=root",
                            "--variant=apt", packages, "--dpkgopt=path-exclude=/usr/share/doc/*",
                            "--dpkgopt=path-include=/usr/share/doc/*/copyright",
                            "--dpkgopt=path-exclude=/usr/share/man/*",
                            "--dpkgopt=path-exclude=/usr/share/locale/*", customize, NULL);
    if (archive.keyring)
        g_strv_builder_add(builder, keyring);
    g_strv_builder_add_many(builder, archive.release, tree,
                            archive.sources ?: worker_settings.debian_mirror, NULL);
    g_auto(GStrv) command = g_strv_builder_end(builder);
    g_auto(GStrv) environment = clean_environment();
    const ToolOptions options = {.environment = (const char *const *)environment,
                                 .shows_progress = true};
    return tool_run((const char *const *)command, &options, NULL, error) ? g_steal_pointer(&tree)
                                                                         : NULL;
}
