#include "cli/common/progress.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

#include <string.h>

static char *user;
static gboolean follows, is_quiet, means_volume;

/* The colon of SANDBOX:PATH, or NULL for a local path. */
static const char *find_colon(const char *argument)
{
    const char *mark = strpbrk(argument, ":/");
    return mark && *mark == ':' && mark != argument && argument[0] != '.' ? mark : NULL;
}

/* A sandbox comes first. If there is neither, the error is about the sandbox. */
static bool find_remote(Client *client, const char *name, char **ret_sandbox_id,
                        char **ret_volume_id, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (!means_volume && (*ret_sandbox_id = names_find_sandbox(client, name, &cause)))
        return true;
    g_autofree char *path = client_path("/v1/volumes/%s", name);
    auto_json json_t *volume =
        means_volume || error_is(cause, ERROR_NOT_FOUND)
            ? client_call(client, "GET", path, NULL, means_volume ? &cause : NULL)
            : NULL;
    *ret_volume_id = g_strdup(json_get_string(volume, "id"));
    if (!volume)
        g_propagate_error(error, g_steal_pointer(&cause));
    return volume && (*ret_volume_id || fail(error, ERROR_PROTOCOL, "the server named no volume"));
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
    g_autofree char *id = NULL;
    g_autofree char *volume_id = NULL;
    if (!find_remote(client, name, &id, &volume_id, error))
        return false;
    if (volume_id && (user || (follows && !goes_in)))
        return fail(error, ERROR_INVALID,
                    "a volume has no users, and its links are followed only in a sandbox");
    Copy copy = {client,
                 id,
                 user,
                 goes_in ? local : remote,
                 goes_in ? remote : local,
                 follows,
                 .volume_id = volume_id};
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
        OPTION_FLAG("volume", 0, &means_volume,
                    "The name is a volume's, even if a sandbox has it too"),
        OPTION_FLAG("quiet", 'q', &is_quiet, "Show no progress"),
        {0},
    };
    const Usage usage = {
        "SOURCE DESTINATION",
        "Copies a file or a directory. One side is SANDBOX:PATH or VOLUME:PATH; the other is a "
        "local path, or - for a tar archive.",
        2, 2, OPTION_TABLES(options)};
    return usage_run(&usage, argv, copy_files);
}
