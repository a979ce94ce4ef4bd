/* Runs guest.sh in a project's sandbox. */
#pragma once

#include "client/project/project.h"

/* `arguments` begin with the script's verb. Its output goes to `fd`; with -1 it is dropped.
 * A NULL `directory` is the project's. */
bool guest_script_run(const Project *project, const char *directory, const char *const *arguments,
                      int fd, GError **error);
