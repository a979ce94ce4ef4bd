/* The changes to a sandbox's Placement. operation/moves.h says when each is made. */
#pragma once

#include "base/error.h"

/* `archive_id` may be NULL, to keep it. `is_current` says that it holds the present state. */
bool placement_set_archive(const char *sandbox_id, const char *archive_id, bool is_current,
                           GError **error);
/* Begins a generation that is to be imported from `source`, on that node, or with NULL on its own.
 */
bool placement_assign(const char *sandbox_id, const char *node_id, const char *source,
                      GError **error);
bool placement_finish_arrival(const char *sandbox_id, GError **error);
/* The node that it has left has no copy. */
bool placement_forget_left(const char *sandbox_id, GError **error);
