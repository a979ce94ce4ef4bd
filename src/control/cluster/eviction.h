/* A worker's disk is a cache of the bucket. What is in the bucket, and has not been used on a
 * worker for --cache-seconds, is removed from it: images, checkpoints, and sandboxes at rest. A
 * worker that is short of disk keeps them for only a hundredth of that time, and loses the oldest
 * first. Whatever needs one again fetches it. */
#pragma once

#include "base/error.h"

bool eviction_start(GError **error);
