#include "base/cleanup.h"
#include "base/file.h"
#include "cli/common/egress.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "docker/server.h"

#include <stdio.h>

static char *socket_path;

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

static bool serve(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    /* Without this, a container would get its template's policy. */
    auto_json json_t *request =
        json_pack("{s:{s:{s:s}}}", "network_policy", "egress", "default_action", "deny");
    if (!egress_add_to_create(client, request, error))
        return false;
    static DockerSettings settings = {.lend_secrets = egress_lend_secrets, .note = output_note};
    settings.network_policy = json_incref(json_object_get(request, "network_policy"));
    settings.secrets_to_lend = egress_secrets_to_lend();
    g_autofree char *path = choose_socket(error);
    auto_fd int listener = path ? docker_listen(path, error) : -1;
    if (listener < 0)
        return false;
    print_settings(path);
    return docker_serve(client, &settings, listener, error);
}

int verb_docker(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_TEXT("socket", 0, &socket_path, "PATH",
                    "Listen here (default: $XDG_RUNTIME_DIR/space/docker.sock)"),
        {0},
    };
    const Usage usage = {"",
                         "Serves Docker's API on a Unix socket, with a sandbox for each container, "
                         "until Ctrl-C. It prints the variables that point Docker's clients at it. "
                         "The network options hold for every container and build.",
                         0, 0, OPTION_TABLES(options, egress_options)};
    return usage_run(&usage, argv, serve);
}
