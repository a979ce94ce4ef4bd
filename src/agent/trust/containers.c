#include "agent/trust/containers.h"

#include "agent/replace.h"
#include "agent/run_directory.h"
#include "agent/system.h"
#include "wire/trust.h"

#include <fcntl.h>
#include <string.h>

/* Not over the container's own bundle: its package manager must be able to replace that. */
#define INNER_BUNDLE RUN_DIRECTORY "/ca.crt"
#define ENV_FILE_PATH RUN_DIRECTORY "/container.env"
#define MOUNTS_PATH "/etc/containers/mounts.conf"
#define MOUNT_LINE TRUST_BUNDLE_PATH ":" INNER_BUNDLE "\n"
#define SETTINGS_PATH "/etc/containers/containers.conf.d/00-space-egress.conf"

#define VARIABLES(each)                                                                            \
    each("SSL_CERT_FILE") each("REQUESTS_CA_BUNDLE") each("CURL_CA_BUNDLE") each("PIP_CERT")       \
        each("GIT_SSL_CAINFO") each("AWS_CA_BUNDLE") each("NODE_EXTRA_CA_CERTS") each("DENO_CERT")
#define AS_LINE(name) name "=" INNER_BUNDLE "\n"
#define AS_TOML(name) "  \"" name "=" INNER_BUNDLE "\",\n"

static const char env_file[] = VARIABLES(AS_LINE);
/* The list replaces the built-in one, which has this PATH. */
static const char settings[] =
    "[containers]\nenv = [\n"
    "  \"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\",\n" VARIABLES(
        AS_TOML) "]\n";

void containers_init(void)
{
    if (!replace_file(ENV_FILE_PATH, env_file, strlen(env_file)) ||
        symlink(TRUST_BUNDLE_PATH, INNER_BUNDLE) < 0)
        report_failure("write the variables for containers");
}

void containers_trust(void)
{
    bool has_mount = access(MOUNTS_PATH, F_OK) == 0
                         ? replace_add_text(MOUNTS_PATH, MOUNT_LINE)
                         : replace_file(MOUNTS_PATH, MOUNT_LINE, strlen(MOUNT_LINE));
    auto_free char *own = read_text(AT_FDCWD, "/etc/containers/containers.conf");
    if (has_mount && !(own && strstr(own, "\nenv ")))
        replace_file(SETTINGS_PATH, settings, strlen(settings));
}

void containers_forget(void)
{
    unlink(SETTINGS_PATH);
    auto_free char *mounts = read_text(AT_FDCWD, MOUNTS_PATH);
    if (mounts && strcmp(mounts, MOUNT_LINE) == 0)
        unlink(MOUNTS_PATH);
    else
        replace_remove_text(MOUNTS_PATH, MOUNT_LINE);
}
