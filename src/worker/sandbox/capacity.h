/* Admission. Guests use far less memory than they are given, so the host admits up to a stated
 * multiple of its own, and only while it measures headroom. It also keeps enough disk free to
 * suspend every one of them. */
#pragma once

#include "model/fields.h"

/* Counts `memory_mib` as in use, or fails with ERROR_CAPACITY. */
bool capacity_admit(int64_t memory_mib, GError **error);
/* Changes that count without a check. */
void capacity_adjust(int64_t memory_mib);

/* In bytes. */
int64_t capacity_host_memory(void);
/* True if the host has `factor` times its headroom available. */
bool capacity_has_headroom(int factor);
/* The free bytes beyond the reserve; negative once that is being used. */
int64_t capacity_spare_disk(void);
bool capacity_has_disk(void);
/* The same, failing with ERROR_CAPACITY. */
bool capacity_check_disk(GError **error);
/* Measures anew what suspending every guest would write. */
void capacity_measure(void);
/* Adds `memory` and `disk` to node.info's result. */
void capacity_describe(json_t *info);
