#include "cli/common/follow.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

#include <stdio.h>
#include <unistd.h>

static gboolean follows, wants_console;

static void print_escaped(const guchar *bytes, size_t size)
{
    g_autofree char *text = g_utf8_make_valid((const char *)bytes, (gssize)size);
    g_auto(GStrv) lines = g_strsplit(g_strchomp(text), "\n", -1);
    for (char **line = lines; *line; line++)
        output_line(g_strchomp(*line));
}

static bool show_console(Client *client, const char *id, GError **error)
{
    g_autofree char *path = client_path("/v1/sandboxes/%s/console", id);
    auto_json json_t *console = client_call(client, "GET", path, NULL, error);
    const char *text = json_get_string(console, "data_base64");
    gsize size = 0;
    g_autofree guchar *bytes = g_base64_decode(text ? text : "", &size);
    if (isatty(STDOUT_FILENO))
        print_escaped(bytes, size);
    else
        (void)fwrite(bytes, 1, size, stdout);
    return console != NULL;
}

static bool show(Client *client, char **arguments, GError **error)
{
    if (wants_console && (follows || arguments[1]))
        return fail(error, ERROR_INVALID, "--console goes with neither --follow nor a process");
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    if (!id || wants_console)
        return id && show_console(client, id, error);
    g_autofree char *process_id = names_find_process(client, id, arguments[1], error);
    g_auto(Follow) follow = {client, id, .process_id = process_id, .only_watches = true,
                             .stops_at_present = !follows};
    return process_id && follow_process(&follow, error);
}

int verb_logs(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_FLAG("follow", 'f', &follows, "Go on until the process exits"),
        OPTION_FLAG("console", 0, &wants_console, "Print the guest's console instead"),
        {0},
    };
    const Usage usage = {"SANDBOX [PROCESS]",
                         "Prints the output of a process, by default the newest.", 1, 2,
                         OPTION_TABLES(options)};
    return usage_run(&usage, argv, show);
}
