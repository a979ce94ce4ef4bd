#include "cli/common/egress.h"
#include "cli/common/interrupt.h"
#include "cli/common/mounts.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/project.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"

static bool create(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    auto_json json_t *request =
        mounts_check(false, error) ? new_sandbox_request(client, false, error) : NULL;
    g_autoptr(Project) project = NULL;
    if (!request || !project_option_prepare(request, &project, error) ||
        !interrupt_watch(client, error))
        return false;
    g_autofree char *id = new_sandbox_create(client, request, error);
    if (id && !project_option_send(project, client, id, request, error))
        g_clear_pointer(&id, g_free);
    if (id)
        interrupt_keep_sandbox();
    interrupt_discard_sandbox(client, NULL);
    output_line(id);
    return id != NULL;
}

int verb_create(char **argv)
{
    const Usage usage = {"", "Makes a sandbox and prints its id.",
                         .options = OPTION_TABLES(project_options, new_sandbox_options,
                                                  sandbox_setting_options, environment_options,
                                                  mount_options, egress_options)};
    return usage_run(&usage, argv, create);
}
