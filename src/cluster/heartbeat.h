/* The link's part in joining, and in keeping its worker's lease. */
#pragma once

#include "cluster/bucket.h"
#include "cluster/link.h"

/* Loads this worker's key, or makes it. */
bool heartbeat_prepare(const LinkLaunch *launch, GError **error);
/* Returns as link_run does. */
bool heartbeat_run(GError **error);

bool heartbeat_has_lease(void);
bool heartbeat_knows_api(const char *fingerprint);
Bucket *heartbeat_open_bucket(GError **error);
