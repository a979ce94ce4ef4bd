/* What guests get from Debian's archive, on a host that runs Debian or Ubuntu. Both functions work
 * in `scratch`, an empty folder, and return a path in it. */
#pragma once

#include "base/error.h"

#define DEBIAN_KEYRING "/usr/share/keyrings/debian-archive-keyring.gpg"

/* The cloud kernel, with its modules where kernel_import looks for them. */
char *debian_fetch_kernel(const char *scratch, GError **error);
/* The files of the `seed` template. */
char *debian_bootstrap_seed(const char *scratch, GError **error);
