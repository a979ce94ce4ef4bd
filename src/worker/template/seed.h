#pragma once

#include "base/error.h"

/* Builds the image of the `seed` template from Debian's packages. Returns its name. */
char *seed_build(GError **error);
