/* The settings of `serve`. `init` and `reset` take the same, since they share its config file. */
#pragma once

#include "base/config.h"

extern const char *daemon_listen_address;

/* Reads them and a verb's `own`, which may be NULL. */
bool daemon_read_settings(const Setting *own, const char *summary, char **argv, GError **error);
/* The same, and opens the state directory. */
bool daemon_load_settings(const Setting *own, const char *summary, char **argv, GError **error);
/* Prints the error, if there is one. Returns the exit status. */
int daemon_report(const GError *error);
