/* `space template base` and `interpreter`: the templates that E2B's SDKs ask for by default. */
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

/* In each, the Dockerfile, then the files that it names as @name@. */
extern const EmbeddedFile base_files[], interpreter_files[];

static char *packages;

const GOptionEntry interpreter_options[] = {
    OPTION_TEXT("packages", 0, &packages, "DIR",
                "Take the Python packages from this folder, and download nothing"),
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

bool template_build_base(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    auto_json json_t *config = build_config_from_options(error);
    auto_json json_t *request = json_object();
    if (!config || !egress_add_to_create(client, request, error) || !egress_refuse_lending(error) ||
        !interrupt_watch(client, error))
        return false;
    if (!json_object_get(request, "network_policy"))
        json_object_set_new(request, "network_policy",
                            policy_allowing(json_pack("[{s:s}]", "profile", "apt")));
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
