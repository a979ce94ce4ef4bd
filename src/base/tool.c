#include "base/tool.h"

#include "base/file.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#define STDERR_TAIL_SIZE 1000

char *tool_find(const char *name)
{
    static const char *const folders[] = {"/usr/local/sbin", "/usr/sbin", "/sbin"};
    char *path = g_find_program_in_path(name);
    for (size_t i = 0; !path && i < G_N_ELEMENTS(folders); i++) {
        g_autofree char *candidate = path_join(folders[i], name);
        path = g_find_program_in_path(candidate);
    }
    return path;
}

void tool_restore_signals(G_GNUC_UNUSED void *unused)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    (void)signal(SIGPIPE, SIG_DFL);
}

bool tool_run(const char *const *argv, const ToolOptions *options, char **ret_stdout,
              GError **error)
{
    const ToolOptions chosen = options ? *options : (ToolOptions){0};
    g_auto(GStrv) command = g_strdupv((char **)argv);
    g_free(command[0]);
    command[0] = tool_find(argv[0]);
    if (!command[0]) {
        command[0] = g_strdup(argv[0]);
        return fail(error, ERROR_PRECONDITION, "`%s` is not installed", argv[0]);
    }
    g_autofree char *output = NULL;
    g_autofree char *complaints = NULL;
    int status = 0;
    if (!g_spawn_sync(chosen.directory, command, (char **)chosen.environment, G_SPAWN_DEFAULT,
                      tool_restore_signals, NULL, &output,
                      chosen.shows_progress ? NULL : &complaints, &status, error))
        return false;
    g_autoptr(GError) outcome = NULL;
    if (!g_spawn_check_wait_status(status, &outcome)) {
        const char *tail = complaints ? g_strstrip(complaints) : "";
        tail += strlen(tail) - MIN(strlen(tail), STDERR_TAIL_SIZE);
        return fail(error, ERROR_INTERNAL, "`%s` failed: %s", argv[0],
                    *tail ? tail : outcome->message);
    }
    if (ret_stdout)
        *ret_stdout = g_steal_pointer(&output);
    return true;
}
