/* Running other programs of the host. */
#pragma once

#include "base/error.h"

#define ARGV(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct {
    const char *directory;          /* NULL: ours */
    const char *const *environment; /* NULL: ours */
    bool shows_progress;            /* its stderr is ours, not kept for the error */
} ToolOptions;

/* The full path of a program on PATH or in the sbin folders, or NULL. */
char *tool_find(const char *name);
/* Runs it with no shell and no input. A failure's message ends with the last of its stderr.
 * `options` and `ret_stdout` may be NULL. */
bool tool_run(const char *const *argv, const ToolOptions *options, char **ret_stdout,
              GError **error);
/* For a new child process. We block signals for our own handling; a tool must not inherit that. */
void tool_restore_signals(void *unused);
