/* The user's own terminal. */
#pragma once

#include "base/json.h"

/* Passes every key on, if stdin is a terminal. */
void terminal_make_raw(void);
bool terminal_is_raw(void);
/* Safe from any thread, and when it was never made raw. */
void terminal_restore(void);
/* {cols, rows}; 80 by 24 if there is no terminal. */
json_t *terminal_size(void);
/* A signalfd for changes of size. SIGWINCH must be blocked in every thread. */
int terminal_watch_size(void);
/* Asks for it unseen, or reads the standard input: other users and the shell's history would see an
 * argument. It comes without the white space around it, and is not empty. */
char *terminal_read_secret(const char *noun, size_t max_size, GError **error);
