/* Tells the adapter's user what its containers are denied, and the option that would allow it. */
#pragma once

#include "docker/call.h"

/* Follows the audit log on a thread of its own, from now on. */
bool denials_watch(Client *client, const DockerSettings *settings, GError **error);
/* From now on this sandbox's denials are told under that name. No option helps one that
 * `is_closed`. */
void denials_name(const char *sandbox_id, const char *name, bool is_closed);
/* Its last records may come after its delete, so it is forgotten only a while after this. */
void denials_retire(const char *sandbox_id);
