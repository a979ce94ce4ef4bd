#pragma once

#include "base/error.h"

#include <openssl/types.h>

/* A cert9.db, the store of NSS and so of Chromium, that trusts `root` to vouch for servers. */
GBytes *nss_database_new(X509 *root, GError **error);
