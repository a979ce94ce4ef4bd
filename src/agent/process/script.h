/* Linux takes 128 KiB in one argument, but clients put whole commands, and files, in the one after
 * `sh -c`. Such a script goes to the shell in pieces, with a short one that joins and runs them. */
#pragma once

#include <stdbool.h>

typedef struct {
    const char **arguments; /* NULL if those given need no change */
    char *text;
} Script;

/* `script` starts as {0}. False if there is no memory. */
bool script_split(Script *script, const char *const *arguments);
void script_done(Script *script);
