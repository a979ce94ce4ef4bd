/* Staying with a process until it exits: its output to ours, our signals and input to it. A lost
 * connection is made again, and the output goes on where it stopped. */
#pragma once

#include "client/client.h"

/* Exit statuses for a command that did not run, as docker has them. */
#define EXIT_NOT_STARTED 125
#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NO_SUCH_COMMAND 127

typedef struct {
    Client *client;
    const char *sandbox_id;
    const json_t *command;  /* the body that creates it; or NULL, and: */
    const char *process_id; /* of one that exists. Set once `command` has been created. */
    bool has_input, has_terminal;
    bool only_watches;     /* sends it no signals */
    bool stops_at_present; /* ends after the output so far */

    /* Results. */
    bool has_started, has_exited, is_detached;
    int exit_status;

    /* The rest belongs to follow.c. */
    json_t *handle; /* the Command, with its `attach` */
    char *last_event_id;
    GError *failure; /* what the stream's error event said */
    bool has_advanced;
    bool is_input_closed;
} Follow;

bool follow_process(Follow *follow, GError **error);
void follow_done(Follow *follow);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Follow, follow_done)
