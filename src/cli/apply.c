#include "client/project/apply.h"

#include "cli/common/project.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"

static char *branch;

static gboolean print_change(G_GNUC_UNUSED void *path, void *value, G_GNUC_UNUSED void *data)
{
    const FileChange *change = value;
    const char *if_kept = change->before.mode ? "M" : "A";
    g_autofree char *line =
        g_strdup_printf("%s %s", change->after.mode ? if_kept : "D", change->path);
    output_line(line);
    return false;
}

static bool apply_files(Project *project, GError **error)
{
    g_autoptr(Changeset) changes = changeset_fetch(project, project_counts_from_start, error);
    if (!changes)
        return false;
    g_autoptr(GPtrArray) conflicts = g_ptr_array_new_with_free_func(g_free);
    if (!apply_to_working_tree(project->repository, changes, conflicts, error)) {
        for (guint i = 0; i < conflicts->len; i++)
            output_note("in the way: %s", (char *)conflicts->pdata[i]);
        if (conflicts->len > 0)
            output_note("move those aside, or take the work with --branch NAME and merge it");
        return false;
    }
    g_tree_foreach(changes->files, print_change, NULL);
    if (g_tree_nnodes(changes->files) == 0)
        output_note("there is nothing new to apply");
    g_free(project->applied);
    project->applied = g_strdup(changes->tree);
    return true;
}

static bool apply(Client *client, char **arguments, GError **error)
{
    g_autoptr(Project) project = project_of_sandbox(client, arguments[0], error);
    if (!project ||
        !(branch ? apply_to_branch(project, branch, error) : apply_files(project, error)))
        return false;
    if (branch)
        output_line(project->branch_tip);
    return project_save(project, error);
}

int verb_apply(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_TEXT("branch", 0, &branch, "NAME",
                    "Put the sandbox's commits on this branch, and leave your files alone"),
        {0},
    };
    const Usage usage = {"SANDBOX",
                         "Brings the changes to a sandbox's project back to your working tree: all "
                         "of them, or none if one would overwrite yours.",
                         1, 1, OPTION_TABLES(options, project_return_options)};
    return usage_run(&usage, argv, apply);
}
