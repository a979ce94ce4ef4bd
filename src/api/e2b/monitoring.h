#pragma once

#include "control/guest/agent.h"

typedef struct {
    GuestMetrics guest;
    double cpu_percent;
    int64_t memory_used;
} E2bUsage;

/* Takes a fifth of a second. */
bool e2b_usage_measure(const char *sandbox_id, E2bUsage *ret, GError **error);
