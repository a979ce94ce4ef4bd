/* One line on stderr that tells how far a copy has come. Only a terminal gets it. */
#pragma once

#include "client/copy.h"

/* Also has the copy's notes printed. One copy runs at a time. */
void progress_start(Copy *copy, bool is_quiet);
/* Replaces the line with the totals, or after a failure clears it. */
void progress_end(const Copy *copy, bool has_succeeded);
