/* The options that give a sandbox a network: --allow, --deny, --secret and their kin. */
#pragma once

#include "client/client.h"

extern const GOptionEntry egress_options[];

/* If any was given, each sets the member `network_policy`: of a create, and of a PATCH that adds to
 * what the sandbox has. If that had to be read, *ret_etag gets its ETag. */
bool egress_add_to_create(Client *client, json_t *request, GError **error);
bool egress_add_to_update(Client *client, const char *sandbox_id, json_t *request, char **ret_etag,
                          GError **error);
/* After either: stores, for this sandbox alone, the secrets that come from our environment. */
bool egress_lend_secrets(Client *client, const char *sandbox_id, GError **error);
/* In its place where there is no one sandbox: fails unless every secret is a stored one. */
bool egress_refuse_lending(GError **error);
/* Borrowed: the hosts of each of those secrets, by its name. */
json_t *egress_secrets_to_lend(void);
