#include "cli/common/egress.h"
#include "cli/common/interrupt.h"
#include "cli/common/mounts.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"

static bool create(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    auto_json json_t *request =
        mounts_check(false, error) ? new_sandbox_request(client, false, error) : NULL;
    if (!request || !interrupt_watch(client, error))
        return false;
    g_autofree char *id = new_sandbox_create(client, request, error);
    if (id)
        interrupt_keep_sandbox();
    interrupt_discard_sandbox(client, NULL);
    output_line(id);
    return id != NULL;
}

int verb_create(char **argv)
{
    const Usage usage = {"", "Makes a sandbox and prints its id.",
                         .options =
                             OPTION_TABLES(new_sandbox_options, sandbox_setting_options,
                                           environment_options, mount_options, egress_options)};
    return usage_run(&usage, argv, create);
}
