#include "cli/common/output.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"

static gboolean only_prints;

/* Other users can read a program's arguments, so the browser gets a private file that leads to the
 * link. */
static bool open_in_browser(const char *link, GError **error)
{
    g_autofree char *folder = g_build_filename(g_get_user_cache_dir(), "space", NULL);
    g_autofree char *path = g_build_filename(folder, "console.html", NULL);
    g_autofree char *page = g_markup_printf_escaped(
        "<!doctype html><meta http-equiv=\"refresh\" content=\"0;url=%s\">\n", link);
    if (g_mkdir_with_parents(folder, 0700) < 0) {
        error_set_errno(error, "cannot make %s", folder);
        return false;
    }
    return g_file_set_contents_full(path, page, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, error) &&
           g_spawn_async(NULL, (char *[]){"xdg-open", path, NULL}, NULL,
                         G_SPAWN_SEARCH_PATH | G_SPAWN_STDOUT_TO_DEV_NULL |
                             G_SPAWN_STDERR_TO_DEV_NULL,
                         NULL, NULL, NULL, error);
}

static bool console(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    auto_json json_t *answer = client_call(client, "POST", "/v1/sign-in-tickets", NULL, error);
    if (!answer)
        return false;
    /* A browser sends the fragment to no server, so no proxy logs it. */
    g_autofree char *path = client_path("/console#%s", json_get_string(answer, "ticket"));
    g_autofree char *link = g_strconcat(client_url(client), path, NULL);
    output_line(link);
    bool has_desktop = g_getenv("DISPLAY") || g_getenv("WAYLAND_DISPLAY");
    g_autoptr(GError) failure = NULL;
    if (has_desktop && !only_prints && !open_in_browser(link, &failure))
        output_note("cannot open a browser: %s", failure->message);
    return true;
}

int verb_console(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_FLAG("no-open", 0, &only_prints, "Only print the link"),
        {0},
    };
    const Usage usage = {"",
                         "Prints a link that signs one browser in to the web console, within 5 "
                         "minutes. On a desktop, opens it too.",
                         0, 0, OPTION_TABLES(options)};
    return usage_run(&usage, argv, console);
}
