/* Collecting what builds and releases leave behind. */
#pragma once

#include "base/error.h"

bool garbage_start(GError **error);
/* Now empties an organization's build cache, except for what a release or a build is using. */
bool garbage_prune(const char *organization_id, int64_t *ret_bytes, GError **error);
