/* The two ways in which a sandbox's work lands in the user's repository. */
#pragma once

#include "client/project/changeset.h"

/* Refuses new files that the user's git ignores, hooks, and what is in a bare repository. Each gets
 * a sentence in `hazards`. */
bool apply_check_hazards(const Repository *repository, const Changeset *changes, GPtrArray *hazards,
                         GError **error);

/* Makes all of the changes in the working tree, or none. Those that are there already are taken
 * out of `changes`. Each path that stands in the way is added to `conflicts`. */
bool apply_to_working_tree(const Repository *repository, Changeset *changes, GPtrArray *conflicts,
                           GError **error);

/* Points the branch at the sandbox's commits, and sets `branch_tip`. The branch must be new, or
 * still be where the last such apply left it. */
bool apply_to_branch(Project *project, const char *name, GError **error);
