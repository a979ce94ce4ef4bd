/* Operations run in order, so a delete or a kill could wait for minutes behind a VMM that has gone
 * silent. Once the first operation in such a queue has run for a while, the VMM is ended: for a
 * delete unless a checkpoint or a fork would be lost, and for a kill if it makes no progress. */
#pragma once

#include "base/error.h"

bool preempt_start(GError **error);
