/* Named lists of destinations. A set of profiles is a JSON object of arrays of destinations, in
 * which each NAME has a twin NAME:write. */
#pragma once

#include "base/json.h"

/* The whole hosts, unless the set defines it otherwise. */
#define PROFILE_WRITE ":write"
/* The profile as it is defined, in a list where its name alone means its whole hosts. */
#define PROFILE_RULES ":rules"

/* Whether the text stands for a profile and not for a host. */
bool profile_is_name(const char *text);

json_t *profiles_shipped(void);
/* NAME=DESTINATION DESTINATION ... Both replace a profile of the same name, and its twin. */
bool profiles_add_text(json_t *profiles, const char *text, GError **error);
bool profiles_add_file(json_t *profiles, const char *path, GError **error);

/* Its destinations. A name alone has its limits only in a policy's `allow`. */
json_t *profile_expand(const json_t *profiles, const char *name, bool is_in_allow, GError **error);
/* The name of a shipped profile that lists the host, or NULL. */
char *profile_shipped_for(const char *host);
