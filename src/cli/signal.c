#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"
#include "model/service.h"

#include <signal.h>
#include <string.h>

static bool send_signal(Client *client, char **arguments, GError **error)
{
    gint64 number = SIGTERM;
    if (arguments[2] && !signal_parse(arguments[2], &number, error))
        return false;
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    g_autofree char *process_id = id ? names_find_process(client, id, arguments[1], error) : NULL;
    if (!process_id)
        return false;
    g_autofree char *path = client_path("/v1/sandboxes/%s/processes/%s:%s", id, process_id,
                                        number == SIGKILL ? "kill" : "signal");
    auto_json json_t *request = json_pack("{si}", "signal", (int)number);
    return client_do(client, "POST", path, request, error);
}

int verb_signal(char **argv)
{
    const Usage usage = {
        "SANDBOX PROCESS [SIGNAL]",
        "Sends a process a signal, by default TERM. KILL ends all that it started.", 2, 3};
    return usage_run(&usage, argv, send_signal);
}
