/* The templates that are ready to build: the two that E2B's SDKs ask for by default, a browser and
 * a desktop. */
#include "base/embedded.h"
#include "cli/common/egress.h"
#include "cli/common/interrupt.h"
#include "cli/common/usage.h"
#include "cli/template/job.h"
#include "cli/template/verbs.h"
#include "client/template/context.h"

/* The kernel runs as root, as E2B's does; commands keep the seed's user. */
#define START_COMMAND "exec sudo --preserve-env HOME=/root python3 /opt/interpreter/server.py"
/* It waits by itself, since a new shell for each try would slow an emulated start. */
#define READY_COMMAND "until : </dev/tcp/127.0.0.1/49999; do sleep 1; done 2>/dev/null"

#define GRAPHICAL_MEMORY ((json_int_t)2 << 30)

/* In each, the Dockerfile, then the files that it names as @name@. */
extern const EmbeddedFile base_files[], interpreter_files[], graphical_files[];

static char *packages, *base;

const GOptionEntry interpreter_options[] = {
    OPTION_TEXT("packages", 0, &packages, "DIR",
                "Take the Python packages from this folder, and download nothing"),
    {0},
};

const GOptionEntry graphical_options[] = {
    OPTION_TEXT("from", 0, &base, "BASE", "Start from this Debian template or image, not the seed"),
    {0},
};

static json_t *dockerfile(const EmbeddedFile *files)
{
    g_autoptr(GString) text = g_string_new(files[0].data);
    for (const EmbeddedFile *file = files + 1; file->name; file++) {
        g_autofree char *mark = g_strdup_printf("@%s@\n", file->name);
        g_string_replace(text, mark, file->data, 1);
    }
    return json_string(text->str);
}

/* Takes `allowed`. */
static json_t *policy_allowing(json_t *allowed)
{
    return json_pack("{s:{s:s, s:o}}", "egress", "default_action", "deny", "allow", allowed);
}

static bool build(Client *client, const char *name, const json_t *request, GError **error)
{
    auto_json json_t *result = build_job_run(client, name, request, error);
    if (result)
        output_line(name);
    return result != NULL;
}

/* For a build that installs Debian's packages. */
static bool add_network(Client *client, json_t *request, GError **error)
{
    if (!egress_add_to_create(client, request, error) || !egress_refuse_lending(error))
        return false;
    if (!json_object_get(request, "network_policy"))
        json_object_set_new(request, "network_policy",
                            policy_allowing(json_pack("[{s:s}]", "profile", "apt")));
    return true;
}

bool template_build_base(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    auto_json json_t *config = build_config_from_options(error);
    auto_json json_t *request = json_object();
    if (!config || !add_network(client, request, error) || !interrupt_watch(client, error))
        return false;
    json_object_set_new(request, "recipe",
                        json_pack("{s:{s:{s:o}}, s:O, s:{s:s}}", "origin", "from_dockerfile",
                                  "dockerfile", dockerfile(base_files), "build_config", config,
                                  "metadata", "description",
                                  "The seed with Node, npm and a compiler, as E2B's base has"));
    /* By the second, E2B's builds tell this template from another that is named `base`. */
    json_object_set_new(request, "publish_tags", json_pack("[s, s]", "latest", "e2bdev"));
    return build(client, "base", request, error);
}

bool template_build_interpreter(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    if (packages && !g_file_test(packages, G_FILE_TEST_IS_DIR))
        return fail(error, ERROR_INVALID, "%s is not a folder", packages);
    auto_json json_t *config = build_config_from_options(error);
    if (!config || !interrupt_watch(client, error))
        return false;
    g_autofree char *context = packages ? context_upload(client, packages, packages, error) : NULL;
    if (packages && !context)
        return false;
    auto_json json_t *request = json_pack(
        "{s:{s:{s:{s:o, s:s*, s:{s:s}}}, s:O, s:{s:s}, s:s, s:s}}", "recipe", "origin",
        "from_dockerfile", "dockerfile", dockerfile(interpreter_files), "context_sha256", context,
        "build_args", "PACKAGES", context ? "given" : "download", "build_config", config,
        "metadata", "description", "A warm Jupyter kernel, for E2B's code interpreter",
        "start_command", START_COMMAND, "ready_command", "bash -c '" READY_COMMAND "'");
    json_t *allowed = packages ? json_array()
                               : json_pack("[{s:s}, {s:s}]", "domain", "pypi.org", "domain",
                                           "files.pythonhosted.org");
    json_object_set_new(request, "network_policy", policy_allowing(allowed));
    return build(client, "code-interpreter-v1", request, error);
}

/* A service and no start command, whose saved memory would give every sandbox the same random
 * numbers. It is ready once `port` answers. */
static bool build_graphical(Client *client, const char *name, int port, const char *description,
                            GError **error)
{
    auto_json json_t *config = build_config_from_options(error);
    auto_json json_t *request = json_object();
    auto_json json_t *variables = json_pack("{s:s}", "KIND", name);
    if (!config || !usage_set_text(variables, "BASE", base, error) ||
        !add_network(client, request, error) || !interrupt_watch(client, error))
        return false;
    json_object_update_missing_new(config, json_pack("{s:I}", "memory_bytes", GRAPHICAL_MEMORY));
    g_autofree char *ready = g_strdup_printf(": </dev/tcp/127.0.0.1/%d", port);
    json_t *service = json_pack("{s:s, s:[s, s], s:[s, s, s]}", "name", name, "command",
                                "/opt/space/start.sh", name, "ready_command", "bash", "-c", ready);
    json_object_set_new(request, "recipe",
                        json_pack("{s:{s:{s:o, s:O}}, s:O, s:{s:s}, s:[o]}", "origin",
                                  "from_dockerfile", "dockerfile", dockerfile(graphical_files),
                                  "build_args", variables, "build_config", config, "metadata",
                                  "description", description, "services", service));
    return build(client, name, request, error);
}

bool template_build_browser(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    return build_graphical(client, "browser", 9222, "Headless Chromium, with CDP on port 9222",
                           error);
}

bool template_build_desktop(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    return build_graphical(client, "desktop", 6080, "An X desktop, with a live view on port 6080",
                           error);
}
