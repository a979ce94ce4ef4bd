/* A project's way into a sandbox. The .git that arrives is a new one, made of objects, refs and a
 * few settings. No file of the user's .git is copied that could hold a credential or a hook. */
#pragma once

#include "client/copy.h"
#include "client/project/project.h"

/* Takes the files and the history as they are now. It needs no sandbox. */
Project *project_pack(const char *directory, GError **error);
/* Sets it up at `workdir`. `copy` gives the client, the sandbox, and where progress is shown. */
bool project_send(Project *project, Copy *copy, const char *workdir, GError **error);
