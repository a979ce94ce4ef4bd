#include "client/project/apply.h"

#include "cli/common/project.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"

static char *branch;
static gboolean trusts;

static gboolean print_change(G_GNUC_UNUSED void *path, void *value, G_GNUC_UNUSED void *data)
{
    const FileChange *change = value;
    const char *if_kept = change->before.mode ? "M" : "A";
    g_autofree char *line =
        g_strdup_printf("%s %s", change->after.mode ? if_kept : "D", change->path);
    output_line(line);
    return false;
}

static bool check_changes(const Project *project, const Changeset *changes, GError **error)
{
    if (project->shown && !g_str_equal(project->shown, changes->tree))
        return fail(
            error, ERROR_CONFLICT,
            "nothing was changed: the sandbox's files are no longer those that `space diff` "
            "showed; run it again, or give --trust");
    g_autoptr(GPtrArray) hazards = g_ptr_array_new_with_free_func(g_free);
    bool is_good = apply_check_hazards(project->repository, changes, hazards, error);
    for (guint i = 0; i < hazards->len; i++)
        output_note("%s", (char *)hazards->pdata[i]);
    return is_good;
}

static bool apply_files(Project *project, GError **error)
{
    g_autoptr(Changeset) changes = changeset_fetch(project, project_counts_from_start, error);
    if (!changes || (!trusts && !check_changes(project, changes, error)))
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
    g_clear_pointer(&project->shown, g_free);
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
        OPTION_FLAG("trust", 0, &trusts,
                    "Also take hooks, ignored files, and what is newer than the last diff"),
        {0},
    };
    const Usage usage = {"SANDBOX",
                         "Brings the changes to a sandbox's project back to your working tree: all "
                         "of them, or none if one would overwrite yours.",
                         1, 1, OPTION_TABLES(options, project_return_options)};
    return usage_run(&usage, argv, apply);
}
