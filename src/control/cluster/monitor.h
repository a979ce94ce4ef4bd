/* Looks after the fleet: finds workers that are lost, moves sandboxes off those that drain, and has
 * resting sandboxes stored. Every replica runs it, and each step is safe to do twice. */
#pragma once

#include "base/json.h"

bool monitor_start(GError **error);
/* Each worker builds a seed of its own. The template is one of them, while any worker has that. */
bool monitor_review_seed(GError **error);
