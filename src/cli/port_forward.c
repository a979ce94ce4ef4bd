#include "client/port_forward.h"

#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

static char *address;

static void report(const GError *error)
{
    output_error(error);
}

static bool start_forward(Client *client, const char *sandbox_id, const char *pair, GError **error)
{
    const char *colon = strchr(pair, ':');
    g_autofree char *local = colon == pair ? g_strdup("0") : g_strndup(pair, strcspn(pair, ":"));
    int port = 0;
    int local_port = 0;
    if (!usage_parse_port(colon ? colon + 1 : pair, &port, error) ||
        (!g_str_equal(local, "0") && !usage_parse_port(local, &local_port, error)))
        return false;
    const char *host = address ? address : "127.0.0.1";
    int listener = port_forward_listen(host, &local_port, error);
    if (listener < 0)
        return false;
    g_autofree char *line = g_strdup_printf(strchr(host, ':') ? "[%s]:%d -> %d" : "%s:%d -> %d",
                                            host, local_port, port);
    output_line(line);
    /* It lives as long as the process. */
    return port_forward_start(client, sandbox_id, port, listener, report, error) != NULL;
}

static bool forward_ports(Client *client, char **arguments, GError **error)
{
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    auto_json json_t *sandbox = id ? client_get_sandbox(client, id, error) : NULL;
    if (!sandbox)
        return false;
    for (char **pair = arguments + 1; *pair; pair++)
        if (!start_forward(client, id, *pair, error))
            return false;
    for (;;)
        pause();
}

int verb_port_forward(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_TEXT("address", 0, &address, "IP", "Listen here (default: 127.0.0.1)"),
        {0},
    };
    const Usage usage = {
        "SANDBOX [LOCAL:]PORT...",
        "Joins local TCP ports to a sandbox's, until Ctrl-C. :PORT picks a free one.", 2,
        ANY_NUMBER, OPTION_TABLES(options)};
    return usage_run(&usage, argv, forward_ports);
}
