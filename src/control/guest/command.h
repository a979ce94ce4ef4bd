/* Running a command in a sandbox. process.h has all that can be done with it afterwards. */
#pragma once

#include "control/guest/process.h"
#include "wire/service.h"

typedef struct {
    const char *id;               /* NULL for a new one; starting an id again starts nothing */
    const char *const *arguments; /* no shell; a program without a slash is looked up in PATH */
    const json_t *env;            /* strings, over the sandbox's; may be NULL */
    const char *user;             /* name or uid, and optionally :group; NULL for the default */
    const char *cwd;              /* NULL for the template's, or else the user's home */
    const char *tag;              /* may be NULL */
    int64_t timeout;              /* 0 for none */
    bool has_stdin;
    int64_t columns, rows; /* of its terminal; 0 for none */
    bool is_service;       /* its running is no activity, so the sandbox can fall idle */
    const Stream *client;  /* if it hangs up during a wake or create, nothing starts; may be NULL */
    const ServicePolicy *policy; /* by which the agent keeps it running; or NULL */
    /* Only in a build: the variables of the image so far, which stand for the sandbox's. */
    const json_t *build_env;
} Command;

/* The limits on a command. Those below apply them too. */
bool command_check(const Command *command, GError **error);

/* Returns once the program runs, with a stream from `offset`, which is 0 unless the id was started
 * before. A missing program or directory is ERROR_NOT_FOUND, one that the user may not use
 * ERROR_FORBIDDEN, and an unknown user ERROR_INVALID with errno=EUSERS. */
ProcessStream *command_start(const char *sandbox_id, const Command *command, uint64_t offset,
                             GError **error);
/* The same with nobody watching. `ret_pid` may be NULL. */
bool command_start_detached(const char *sandbox_id, const Command *command, uint32_t *ret_pid,
                            GError **error);

/* Also called each second that brings no output, with a size of 0, so that it can give up. */
typedef bool (*OutputFunc)(OutputChannel channel, const void *bytes, size_t size, void *data,
                           GError **error);

/* Runs it to its end; a non-zero exit is no failure. If `on_output` fails, the command is killed.
 */
bool command_run(const char *sandbox_id, const Command *command, OutputFunc on_output, void *data,
                 ProcessExit *ret_exit, GError **error);

/* The variables that a command would get now, for a process that is older than its sandbox. */
json_t *command_environment(const char *sandbox_id, GError **error);
/* Gives them to a guest that has run no command yet, for the sessions that a template's service,
 * such as sshd, starts. */
bool command_send_variables(const char *sandbox_id, GError **error);
