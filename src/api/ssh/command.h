/* The process of an SSH session: a command like any other, joined to two sockets. */
#pragma once

#include "api/ssh/peer.h"

typedef struct {
    const char *sandbox_id, *user;
    char *process_id;
    char *script; /* NULL for a login shell */
    bool is_sftp;
    json_t *env;
    Stream *streams[2]; /* input and output; error output */

    /* The loop may change these at any time, and then writes to the eventfd. */
    _Atomic uint32_t size; /* of its terminal: columns << 16 | rows; or 0 */
    _Atomic int signal;    /* to be sent, or 0 */
    int changed;

    int exit_code;
} SshCommand;

/* For a Task. It returns when the process has ended, or the first stream has been hung up; then
 * both are shut down. A failure is written to the error output. */
bool ssh_command_run(void *command, GError **error);
