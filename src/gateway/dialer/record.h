#pragma once

#include "base/json.h"

/* Makes a Record (rpc/egress_methods.h) from a line that a gateway wrote. One that is not well
 * formed becomes a record which says so. */
json_t *record_from_line(const char *line, size_t size, const char *record_id,
                         const char *sandbox_id);
