/* An api's part in a cluster: it admits workers, renews their leases, and tends the fleet. */
#pragma once

#include "base/json.h"

/* `listener` is where workers call. It follows node_expect_remote. */
bool cluster_start(int listener, GError **error);
/* A Bucket of rpc/cluster_methods.h. */
json_t *cluster_bucket(void);
int64_t cluster_lease(void);
