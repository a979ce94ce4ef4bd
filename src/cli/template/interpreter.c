/* `space template interpreter`: the template that E2B's code-interpreter SDKs ask for. */
#include "base/embedded.h"
#include "cli/common/interrupt.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/usage.h"
#include "cli/template/context.h"
#include "cli/template/job.h"
#include "cli/template/verbs.h"

#define TEMPLATE_NAME "code-interpreter-v1"
/* The kernel runs as root, as E2B's does; commands keep the seed's user. */
#define START_COMMAND "exec sudo --preserve-env HOME=/root python3 /opt/interpreter/server.py"
/* It waits by itself, since a new shell for each try would slow an emulated start. */
#define READY_COMMAND "until : </dev/tcp/127.0.0.1/49999; do sleep 1; done 2>/dev/null"

/* The Dockerfile, then the files that it names as @name@. */
extern const EmbeddedFile interpreter_files[];

static char *packages;

const GOptionEntry interpreter_options[] = {
    OPTION_TEXT("packages", 0, &packages, "DIR",
                "Take the Python packages from this folder, and download nothing"),
    {0},
};

static json_t *dockerfile(void)
{
    g_autoptr(GString) text = g_string_new(interpreter_files[0].data);
    for (const EmbeddedFile *file = interpreter_files + 1; file->name; file++) {
        g_autofree char *mark = g_strdup_printf("@%s@\n", file->name);
        g_string_replace(text, mark, file->data, 1);
    }
    return json_string(text->str);
}

static json_t *policy_for_build(void)
{
    json_t *allowed = packages ? json_array()
                               : json_pack("[{s:s}, {s:s}]", "domain", "pypi.org", "domain",
                                           "files.pythonhosted.org");
    return json_pack("{s:{s:s, s:o}}", "egress", "default_action", "deny", "allow", allowed);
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
    auto_json json_t *request =
        json_pack("{s:{s:{s:{s:o, s:s*, s:{s:s}}}, s:O, s:{s:s}, s:s, s:s}}", "recipe", "origin",
                  "from_dockerfile", "dockerfile", dockerfile(), "context_sha256", context,
                  "build_args", "PACKAGES", context ? "given" : "download", "build_config", config,
                  "metadata", "description", "A warm Jupyter kernel, for E2B's code interpreter",
                  "start_command", START_COMMAND, "ready_command", "bash -c '" READY_COMMAND "'");
    json_object_set_new(request, "network_policy", policy_for_build());
    auto_json json_t *result = build_job_run(client, TEMPLATE_NAME, request, error);
    if (result)
        output_line(TEMPLATE_NAME);
    return result != NULL;
}
