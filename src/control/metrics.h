/* What Prometheus is told: this process's timings, and counts from the store. */
#pragma once

#include "base/error.h"

typedef enum {
    TIMING_REQUEST,
    TIMING_OPERATION,
    TIMING_COUNT,
} Timing;

/* The format makes labels, such as verb="create". Their values must be ours, and few. */
void metrics_observe(Timing timing, int64_t duration, const char *labels_format, ...)
    G_GNUC_PRINTF(3, 4);
/* In Prometheus's text format. */
GString *metrics_report(GError **error);
