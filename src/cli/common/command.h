/* What `run`, `exec`, `shell` and `attach` share: the options that describe a command, and seeing
 * it through to an exit status. */
#pragma once

#include "cli/common/follow.h"
#include "cli/common/usage.h"

typedef struct {
    char *user, *workdir, *timeout;
    gboolean has_input, has_terminal, is_detached;
} CommandOptions;

extern CommandOptions command_given;
/* --user, --workdir and --timeout. */
extern const GOptionEntry command_options[];
/* -i, -t and -d. */
extern const GOptionEntry command_mode_options[];

/* Sets the member `command`. */
bool command_add_words(json_t *request, char **words, GError **error);
/* The body that creates the command. With NULL for `words` it names none. */
json_t *command_request(char **words, GError **error);
/* Starts it with nobody watching, and returns the process id. */
char *client_command_start(Client *client, const char *sandbox_id, const json_t *request,
                           GError **error);
/* follow_process with the terminal in the right mode. */
bool command_follow(Follow *follow, GError **error);

/* As usage_run, for a verb that exits as its command did. */
typedef bool (*CommandAction)(Client *client, char **arguments, int *ret_status, GError **error);
int command_run_verb(const Usage *usage, char **argv, CommandAction act);

/* What `exec` and `run` do, in their own files. `shell` uses both. */
bool command_exec(Client *client, const char *sandbox, char **words, int *ret_status,
                  GError **error);
bool command_in_new_sandbox(Client *client, char **words, int *ret_status, GError **error);
