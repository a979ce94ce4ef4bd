#include "base/cleanup.h"
#include "cli/common/project.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/project/changeset.h"

#include <stdio.h>

static gboolean only_counts;

/* Shows each character that could steer a terminal, or hide or reorder text, as an escape. */
static void print_escaped(const char *text, size_t size)
{
    for (const char *end = text + size; text < end;) {
        gunichar character = g_utf8_get_char_validated(text, end - text);
        bool is_valid = g_unichar_validate(character);
        size_t length = is_valid ? (size_t)(g_utf8_next_char(text) - text) : 1;
        if (is_valid && (character == '\t' || character == '\n' || g_unichar_isprint(character)))
            (void)fwrite(text, 1, length, stdout);
        else if (length == 1)
            printf("\\x%02x", (guchar)*text);
        else
            printf("\\u%04x", character);
        text += length;
    }
}

/* Takes `fd`. A reader that leaves, as `head` does, is no failure. */
static bool print_patch(int fd, bool is_terminal, GError **error)
{
    FILE *patch = fdopen(fd, "r");
    if (!patch)
        return fail_errno(error, "cannot read the patch");
    g_autofree char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size = 0; !ferror(stdout) && (size = getline(&line, &capacity, patch)) > 0;) {
        if (is_terminal)
            print_escaped(line, (size_t)size);
        else
            (void)fwrite(line, 1, (size_t)size, stdout);
    }
    bool is_good = (fflush(stdout) == 0 && !ferror(stdout)) || errno == EPIPE ||
                   fail_errno(error, "cannot write the patch");
    (void)fclose(patch);
    return is_good;
}

static bool diff(Client *client, char **arguments, GError **error)
{
    g_autoptr(Project) project = project_of_sandbox(client, arguments[0], error);
    g_autoptr(Changeset) changes =
        project ? changeset_fetch(project, project_counts_from_start, error) : NULL;
    auto_fd int fd = changes ? repository_scratch_file(project->repository, "patch", error) : -1;
    bool is_terminal = isatty(STDOUT_FILENO);
    const char *patch_form = is_terminal ? "--patch" : "--binary";
    bool is_shown = fd >= 0 &&
                    git_do(&project->repository->scratch,
                           ARGV("diff-tree", "-r", "--find-renames", "--ignore-submodules",
                                only_counts ? "--stat" : patch_form, changes->since, changes->tree),
                           &(GitStreams){.output_fd = fd}, error) &&
                    lseek(fd, 0, SEEK_SET) == 0 && print_patch(g_steal_fd(&fd), is_terminal, error);
    if (!is_shown)
        return false;
    g_free(project->shown);
    project->shown = g_strdup(changes->tree);
    return project_save(project, error);
}

int verb_diff(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_FLAG("stat", 0, &only_counts, "Show only the files, and how much each has changed"),
        {0},
    };
    const Usage usage = {"SANDBOX",
                         "Shows the changes to a sandbox's project that `space apply` would bring "
                         "back, as a patch.",
                         1, 1, OPTION_TABLES(options, project_return_options)};
    return usage_run(&usage, argv, diff);
}
