#pragma once

#include "agent/process/table.h"

/* Moves a process's output to its log and its readers, enforces its timeout and notes its end.
 * Returns when nothing is left to do: it has ended, its readers have all of it, and no descendant
 * holds its pipes. Call it with the table's lock held and a new `doorbell`, which it closes. */
void supervise(Process *process);
/* Kills all that the process ever started. Needs the lock. */
bool supervisor_kill_tree(Process *process);
