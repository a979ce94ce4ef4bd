#pragma once

#include "control/operation/job.h"

/* Has the worker take the operation's snapshot, and leaves its status in the job. */
bool checkpoint_take(Job *job, GError **error);
