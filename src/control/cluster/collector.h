/* Removes the archives that nothing needs, and the workers' copies of what has been deleted. */
#pragma once

#include "base/error.h"

bool collector_start(GError **error);
