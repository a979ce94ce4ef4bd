/* Audit spools: the files in the working directory, named <sandbox id>.<UUID>. They outlive their
 * gateways and the daemon. A record's id is that UUID and its offset, so sending it twice is
 * harmless. A spool goes once it is closed and the api has all of it. */
#pragma once

#include "base/error.h"

/* A descriptor for a gateway, or -1. */
int spool_create(const char *sandbox_id, GError **error);
/* Makes the names of all spools survive a power cut. A gateway syncs only its records. */
bool spools_sync_names(GError **error);
/* ERROR_QUOTA if too many of the sandbox's spools wait for the api. */
bool spool_check_backlog(const char *sandbox_id, GError **error);

/* Gives the api what the spools of one sandbox hold now, or those of all for NULL. */
bool spools_ship(const char *sandbox_id, GError **error);
/* Does so on a thread, whenever a spool changes. */
bool spools_start_shipping(GError **error);
