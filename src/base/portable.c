#include "base/portable.h"

#include "base/file.h"

#include <unistd.h>

static char *own_path(void)
{
    return g_file_read_link("/proc/self/exe", NULL) ?: g_strdup("/");
}

char *program_beside_ours(const char *name)
{
    g_autofree char *own = own_path();
    g_autofree char *folder = g_path_get_dirname(own);
    return path_join(folder, name);
}

void program_exec(const char *program, char **arguments)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add(builder, "space");
    g_strv_builder_addv(builder, (const char **)arguments);
    g_auto(GStrv) command = g_strv_builder_end(builder);
    execv(program, command);
}

char *portable_path(const char *name)
{
    g_autofree char *own = own_path();
    /* Not a suffix: the kernel adds to the name of a file that has been replaced. */
    char *inside = g_strrstr(own, "/libexec/" PORTABLE_LOADER);
    if (!inside)
        return NULL;
    inside[1] = '\0';
    return path_join(own, name);
}

char *portable_file(const char *path)
{
    g_autofree char *folder = portable_path("lib");
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *copy = folder ? path_join(folder, name) : NULL;
    return g_strdup(copy && file_exists(copy) ? copy : path);
}

const char *portable_certificates(void)
{
    static const char usual[] = "/etc/ssl/certs/ca-certificates.crt";
    return file_exists(usual) ? usual : g_getenv("SSL_CERT_FILE") ?: usual;
}
