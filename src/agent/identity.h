/* What tells one guest from its siblings. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Fails only if the kernel refuses the name. Files that cannot be written, as on a full disk, are
 * reported on the console: a workload must not be able to make its own sandbox unusable. */
bool identity_set(const char *hostname, const uint8_t machine_id[16]);
/* Gives a file in /etc these contents. A link in its place is replaced. */
bool identity_write_file(const char *path, const char *text);
