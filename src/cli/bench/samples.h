/* A benchmark's measurements, by name. A name ends with its unit: _ms or _mib_s. */
#pragma once

#include "base/json.h"

/* Safe from any thread. */
void samples_add(const char *name, double value);
/* Adds the milliseconds since `start`, a time of the monotonic clock. */
void samples_add_since(const char *name, int64_t start);
/* [{name, count, min, p50, p90, p99, max, samples}], in the order first measured. */
json_t *samples_summarize(void);
