#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

#include <signal.h>
#include <string.h>

static bool parse_signal(const char *text, gint64 *ret_number, GError **error)
{
    const char *name = g_ascii_strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    for (int number = 1; number < NSIG; number++) {
        if (sigabbrev_np(number) && g_ascii_strcasecmp(sigabbrev_np(number), name) == 0) {
            *ret_number = number;
            return true;
        }
    }
    return g_ascii_string_to_signed(text, 10, 1, NSIG - 1, ret_number, NULL) ||
           fail(error, ERROR_INVALID, "\"%s\" is not a signal such as TERM or 9", text);
}

static bool send_signal(Client *client, char **arguments, GError **error)
{
    gint64 number = SIGTERM;
    if (arguments[2] && !parse_signal(arguments[2], &number, error))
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
