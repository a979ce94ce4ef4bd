/* The options with which `run` and `create` describe a sandbox; `update` shares some. A new option
 * is an entry in the table and a step of new_sandbox_request. */
#pragma once

#include "client/client.h"

extern const GOptionEntry new_sandbox_options[];
/* --cpus, --memory, --label, --idle-timeout and --idle-action. */
extern const GOptionEntry sandbox_setting_options[];
/* The same without --memory, which cannot be changed. */
extern const GOptionEntry sandbox_update_options[];
/* --cpus, --memory and --disk alone. */
extern const GOptionEntry shape_options[];
/* --idle-timeout and --idle-action alone. */
extern const GOptionEntry idle_options[];
/* --service alone. */
extern const GOptionEntry service_options[];
/* --env and --env-file. */
extern const GOptionEntry environment_options[];

/* The body of a create. A temporary sandbox is one that the CLI will delete; should it die first,
 * the server does. */
json_t *new_sandbox_request(Client *client, bool is_temporary, GError **error);
/* Makes it and returns its id. It is left for interrupt_discard_sandbox to delete, until
 * interrupt_keep_sandbox. */
char *new_sandbox_create(Client *client, const json_t *request, GError **error);
/* The body of a PATCH for `sandbox`, with the settings that were given. */
json_t *sandbox_settings_request(const json_t *sandbox, GError **error);
/* Sets the member `resources`, if any was given. */
bool resources_add(json_t *request, GError **error);
/* Sets the member `key`, if either idle option was given. */
bool idle_policy_add(json_t *request, const char *key, GError **error);
/* Sets the member `env`. */
bool environment_add(json_t *request, GError **error);
/* Sets the member `services`, if any was given. */
bool services_add(json_t *request, GError **error);
