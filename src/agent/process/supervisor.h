#pragma once

#include "agent/process/table.h"

/* Moves a process's output to its log and its readers, enforces its timeout and notes its end.
 * Returns when nothing is left to do: it has ended, its readers have all of it, and no descendant
 * holds its pipes. Call it with the table's lock held and a new `doorbell`, which it closes. */
void supervise(Process *process);
/* Kills all that the process ever started. Needs the lock. */
bool supervisor_kill_tree(Process *process);
/* One round of that, for a caller with work of its own. It returns by `until_ms`, unless that is 0.
 */
void supervisor_step(Process *process, int64_t until_ms);
/* Runs the record's program; only this thread may then supervise it. It lets go of the lock
 * meanwhile, since an exec can take any time. On failure this has replied. */
bool supervisor_start(Connection *connection, const SpawnSpec *spec, bool is_path_exact,
                      Process *process);
