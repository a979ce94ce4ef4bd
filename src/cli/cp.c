#include "cli/common/progress.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

#include <string.h>

static char *user;
static gboolean follows, is_quiet;

/* The colon of SANDBOX:PATH, or NULL for a local path. */
static const char *find_colon(const char *argument)
{
    const char *mark = strpbrk(argument, ":/");
    return mark && *mark == ':' && mark != argument && argument[0] != '.' ? mark : NULL;
}

static bool copy_files(Client *client, char **arguments, GError **error)
{
    bool goes_in = find_colon(arguments[1]) != NULL;
    if (goes_in == (find_colon(arguments[0]) != NULL))
        return fail(error, ERROR_INVALID,
                    "one side must be SANDBOX:PATH and the other local; write a local path that "
                    "has a colon as ./PATH");
    const char *local = arguments[!goes_in];
    const char *colon = find_colon(arguments[goes_in]);
    const char *remote = colon[1] ? colon + 1 : ".";
    if (!local[0])
        return fail(error, ERROR_INVALID, "the local path is empty");
    g_autofree char *name = g_strndup(arguments[goes_in], (size_t)(colon - arguments[goes_in]));
    g_autofree char *id = names_find_sandbox(client, name, error);
    if (!id)
        return false;
    Copy copy = {client, id, user, goes_in ? local : remote, goes_in ? remote : local, follows};
    progress_start(&copy, is_quiet);
    bool is_good = goes_in ? copy_into_sandbox(&copy, error) : copy_out_of_sandbox(&copy, error);
    progress_end(&copy, is_good);
    return is_good;
}

int verb_cp(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_TEXT("user", 'u', &user, "NAME", "Read or write as this user, such as root"),
        OPTION_FLAG("follow-link", 'L', &follows, "If SOURCE is a link, copy what it leads to"),
        OPTION_FLAG("quiet", 'q', &is_quiet, "Show no progress"),
        {0},
    };
    const Usage usage = {"SOURCE DESTINATION",
                         "Copies a file or a directory. One side is SANDBOX:PATH; the other is a "
                         "local path, or - for a tar archive.",
                         2, 2, OPTION_TABLES(options)};
    return usage_run(&usage, argv, copy_files);
}
