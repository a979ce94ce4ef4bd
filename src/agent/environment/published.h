/* The sandbox's variables as files, for processes that do not inherit them; see hooks.h. The files
 * are in memory, since a value may be a secret. A single command's variables are never in them. */
#pragma once

#include "agent/environment/defaults.h"
#include "agent/run_directory.h"

#define PUBLISHED_SHELL_PATH RUN_DIRECTORY "/environment.sh"
#define PUBLISHED_PAM_PATH RUN_DIRECTORY "/environment"
#define PUBLISHED_SUDOERS_FOLDER RUN_DIRECTORY "/sudoers.d"

/* `variables` are NAME=value. This writes only the files that would change. */
void published_update(const char *const *variables);
/* Does the work of an update, and changes nothing. */
void published_warm_up(void);
/* From a new identity until the next update, the files are those of a template or a parent. */
void published_mark_stale(void);
bool published_is_stale(void);

void serve_variables(Connection *connection, Frame *request);
