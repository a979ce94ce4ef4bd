/* Starting a template's build, and following it. */
#pragma once

#include "client/client.h"

#define TEMPLATES_PATH "/admin/api/v1/templates"
#define RELEASES_PATH "/admin/api/v1/template-releases"

/* One that is there already stays as it is. `description` may be NULL. */
bool template_ensure(Client *client, const char *name, const char *description, GError **error);
/* Makes the template if need be. Returns the build's id. */
char *template_build_start(Client *client, const char *name, const json_t *request, GError **error);

/* Adds `credentials` to a build's request. `to_lend` has the hosts of each secret that comes from
 * our environment, by its name. */
bool template_build_lend(json_t *request, const json_t *to_lend, GError **error);

/* Gets each line of the log but the error, and a NULL `message` after 10 seconds with none. */
typedef bool (*BuildWatcher)(const char *message, bool is_output, void *data, GError **error);
/* Returns the build once it has succeeded. One that fails is ERROR_PRECONDITION, with its own
 * message. If the watcher fails, the build goes on. */
json_t *template_build_follow(Client *client, const char *name, const char *id,
                              BuildWatcher watcher, void *data, GError **error);
