/* --project, for the verbs that make a sandbox and for those that bring its changes back. */
#pragma once

#include "client/project/project.h"

/* For `run` and `create`. */
extern const GOptionEntry project_options[];
bool project_option_is_given(void);
/* Packs the project and adds it to the body of a create. Without the option, *ret stays NULL. */
bool project_option_prepare(json_t *request, Project **ret, GError **error);
/* Sends it to the sandbox that `request` has made. A NULL `project` is fine. */
bool project_option_send(Project *project, Client *client, const char *sandbox_id,
                         const json_t *request, GError **error);

/* For `diff` and `apply`: --project and --all. */
extern const GOptionEntry project_return_options[];
extern gboolean project_counts_from_start;
Project *project_of_sandbox(Client *client, const char *sandbox, GError **error);
