/* A cluster's membership: an api admits workers, renews their leases, and finds those that are
 * lost. A node is a row of {id, address, info_json, is_lost, is_draining, is_leaving,
 * sandbox_count}; one that is missing or removed is ERROR_NOT_FOUND. */
#pragma once

#include "base/json.h"

/* `listener` is where workers call. It follows node_expect_remote. */
bool cluster_start(int listener, GError **error);
/* Reads the roster anew, and declares those lost that have been silent for too long. */
bool cluster_find_lost(GError **error);

/* `after_id` is NULL for the start. On one host, this gives its one node. */
json_t *cluster_list_nodes(const char *after_id, int64_t limit, GError **error);
json_t *cluster_get_node(const char *node_id, GError **error);
bool cluster_set_draining(const char *node_id, bool is_draining, GError **error);
/* Bars a worker for good. One that is not lost must have no sandboxes, else ERROR_CONFLICT. */
bool cluster_remove(const char *node_id, GError **error);
