/* One line on stderr that tells how far a transfer has come. Only a terminal gets it. */
#pragma once

#include "base/clock.h"

#include <glib.h>
#include <stdbool.h>

typedef struct {
    bool is_wanted;
    int64_t total; /* bytes; 0 if not known */
    int64_t done;
    Deadline started, next_line;
} Progress;

Progress progress_start(bool is_quiet);
void progress_add(Progress *progress, int64_t size);
/* Replaces the line with the totals, or after a failure clears it. */
void progress_end(const Progress *progress, bool has_succeeded);
