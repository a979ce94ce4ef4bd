/* Registry credentials, in the forms that Docker keeps and sends them. A login is an item of a
 * build's `registry_credentials`, and `logins` an object of them by registry. The server gets only
 * those for the registries that a build names. */
#pragma once

#include "base/json.h"

json_t *login_new(const char *registry, const char *username, const char *password);
/* From {username, password}, {auth} or either with `identitytoken`; NULL if it holds no login. */
json_t *login_from_docker(const char *registry, const json_t *auth);

/* The registries of these image references, as an object's keys. What is none is passed over. */
json_t *logins_registries_of(const GPtrArray *images);
/* Adds the logins for `registries` from an object like `auths` in Docker's config.json. */
void logins_add_auths(json_t *logins, const json_t *registries, json_t *auths);
/* The same from what `docker login` or `podman login` has saved, in files or through a helper. */
void logins_add_saved(json_t *logins, json_t *registries);
json_t *logins_to_list(json_t *logins);
