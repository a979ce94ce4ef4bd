/* Forgetting old rows, and collecting snapshots that nothing needs. */
#pragma once

#include "base/config.h"

extern const Setting retention_settings[];

bool retention_start(GError **error);
