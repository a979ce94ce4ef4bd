#include "base/cleanup.h"
#include "base/file.h"
#include "cli/common/egress.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "docker/server.h"

#include <stdio.h>

static char *socket_path, *engine;

static char *choose_socket(GError **error)
{
    if (socket_path)
        return g_canonicalize_filename(socket_path, NULL);
    g_autofree char *folder = path_join(g_get_user_runtime_dir(), "space");
    return directory_make(folder, 0700, error) ? path_join(folder, "docker.sock") : NULL;
}

static void print_settings(const char *path)
{
    g_autofree char *url = g_strconcat("unix://", path, NULL);
    g_autofree char *quoted = g_shell_quote(url);
    g_autofree char *line = g_strconcat("export DOCKER_HOST=", quoted, NULL);
    output_line(line);
    /* BuildKit needs gRPC routes that the adapter lacks, and Ryuk needs the socket in a guest. */
    output_line("export DOCKER_BUILDKIT=0 COMPOSE_BAKE=false TESTCONTAINERS_RYUK_DISABLED=true");
    (void)fflush(stdout);
}

/* Colleagues' machines can have the same name and socket, and must not take over each other's
 * containers. The machine's id is meant to stay private, so only a digest of it shows. */
static char *name_engine(const char *path)
{
    g_autofree char *machine_id = NULL;
    g_file_get_contents("/etc/machine-id", &machine_id, NULL, NULL);
    g_autofree char *digest = g_compute_hmac_for_string(
        G_CHECKSUM_SHA256, (const guchar *)path, strlen(path), machine_id ? machine_id : "", -1);
    g_autofree char *name =
        engine ? g_strdup(engine) : g_strdup_printf("%s:%s:%.8s", g_get_host_name(), path, digest);
    return g_utf8_make_valid(name, -1);
}

static bool serve(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    /* Without this, a container would get its template's policy. */
    auto_json json_t *request =
        json_pack("{s:{s:{s:s}}}", "network_policy", "egress", "default_action", "deny");
    if (!egress_add_to_create(client, request, error) || !resources_add(request, error))
        return false;
    g_autofree char *path = choose_socket(error);
    auto_fd int listener = path ? docker_listen(path, error) : -1;
    if (listener < 0)
        return false;
    static DockerSettings settings = {.lend_secrets = egress_lend_secrets, .note = output_note};
    settings.engine = name_engine(path);
    settings.resources = json_incref(json_object_get(request, "resources"));
    settings.network_policy = json_incref(json_object_get(request, "network_policy"));
    settings.secrets_to_lend = egress_secrets_to_lend();
    if (!docker_prepare(client, &settings, error))
        return false;
    print_settings(path);
    docker_serve(&settings, listener);
    return true;
}

int verb_docker(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_TEXT("socket", 0, &socket_path, "PATH",
                    "Listen here (default: $XDG_RUNTIME_DIR/space/docker.sock)"),
        OPTION_TEXT("engine", 0, &engine, "NAME",
                    "Whose containers to serve (default: this host's name and the socket's path)"),
        {0},
    };
    const Usage usage = {"",
                         "Serves Docker's API on a Unix socket, with a sandbox for each container, "
                         "until Ctrl-C. It prints the variables that point Docker's clients at it. "
                         "The network options hold for every container and build.",
                         0, 0, OPTION_TABLES(options, shape_options, egress_options)};
    return usage_run(&usage, argv, serve);
}
