#include "cli/common/project.h"

#include "cli/common/progress.h"
#include "cli/common/usage.h"
#include "client/names.h"
#include "client/project/send.h"

static char *directory;
gboolean project_counts_from_start;

const GOptionEntry project_options[] = {
    OPTION_TEXT("project", 0, &directory, "DIR",
                "Work on a copy of this git repository; see `space diff` and `space apply`"),
    {0},
};

const GOptionEntry project_return_options[] = {
    OPTION_FLAG("all", 0, &project_counts_from_start,
                "Include the changes that were applied before"),
    OPTION_TEXT("project", 0, &directory, "DIR", "The repository (default: where it came from)"),
    {0},
};

bool project_option_is_given(void)
{
    return directory != NULL;
}

bool project_option_prepare(json_t *request, Project **ret, GError **error)
{
    return !directory ||
           ((*ret = project_pack(directory, error)) && project_describe(*ret, request, error)) ||
           fail_prefix(error, "--project");
}

bool project_option_send(Project *project, Client *client, const char *sandbox_id,
                         const json_t *request, GError **error)
{
    if (!project)
        return true;
    Copy copy = {client, sandbox_id};
    g_autoptr(GError) cause = NULL;
    progress_start(&copy, false);
    bool is_good = project_send(project, &copy, json_get_string(request, "workdir"), &cause);
    progress_end(&copy, false);
    /* A new error, as its errno would be taken for that of starting the user's command. */
    return is_good || fail(error, error_code(cause), "--project: %s", cause->message);
}

Project *project_of_sandbox(Client *client, const char *sandbox, GError **error)
{
    g_autofree char *id = names_find_sandbox(client, sandbox, error);
    return id ? project_open(client, id, directory, error) : NULL;
}
