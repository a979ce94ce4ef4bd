/* Operations run in order, so a delete could wait for minutes behind a VMM that has gone silent. */
#pragma once

#include "control/operation/operation.h"

/* For a delete that cannot be canceled. While it waits behind an operation that is overdue, has
 * the VMM ended, unless a checkpoint or a fork would be lost. Does not wait. */
void preempt_watch(const Operation *deletion);
