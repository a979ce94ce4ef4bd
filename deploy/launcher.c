/* Starts a program of the portable archive with the archive's C library, wherever that has been
 * unpacked. A file in bin/ or libexec/ is this launcher under the name of its program in lib/.
 * src/base/portable.h has the layout. */
#include "base/portable.h"

#include <err.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Debian and most others; Red Hat; SUSE; Alpine. */
static const char *const certificate_bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem", NULL};

static char *join(const char *first, const char *second, const char *third)
{
    char *text = NULL;
    if (asprintf(&text, "%s%s%s", first, second, third) < 0)
        err(EXIT_FAILURE, "cannot start");
    return text;
}

/* Our OpenSSL looks for them only where Debian has them. */
static void find_certificates(void)
{
    for (const char *const *path = certificate_bundles; *path; path++)
        if (access(*path, R_OK) == 0)
            setenv("SSL_CERT_FILE", *path, 0);
}

/* Not for the CLI, which runs the user's own git and ssh. */
static void prefer_own_tools(const char *top)
{
    char *path = join(top, "/libexec:", getenv("PATH") ?: "/usr/bin:/bin");
    char *config = join(top, "/lib/mke2fs.conf", "");
    setenv("PATH", path, 1);
    setenv("MKE2FS_CONFIG", config, 1);
    free(path);
    free(config);
}

int main(int argc, char **argv)
{
    char *own_path = realpath("/proc/self/exe", NULL);
    char **command = (char **)calloc((size_t)argc + 8, sizeof *command);
    if (!own_path || !command || argc < 1)
        err(EXIT_FAILURE, "cannot find this program by /proc/self/exe");
    const char *name = strrchr(own_path, '/') + 1;
    const char *top = dirname(dirname(own_path));
    if (strpbrk(top, ":;$"))
        errx(EXIT_FAILURE, "move %s to a path without any of : ; $", top);
    find_certificates();
    if (strcmp(name, "space-server") == 0)
        prefer_own_tools(top);

    char *start[] = {join(top, "/libexec/", PORTABLE_LOADER),
                     "--inhibit-cache",
                     "--library-path",
                     join(top, "/lib", ""),
                     "--argv0",
                     argv[0],
                     join(top, "/lib/", name)};
    memcpy((void *)command, (void *)start, sizeof start);
    memcpy((void *)(command + sizeof start / sizeof *start), (void *)(argv + 1),
           (size_t)(argc - 1) * sizeof *argv);
    execv(command[0], command);
    err(EXIT_FAILURE, "cannot run %s", command[0]);
}
