/* The host's trusted certificate authorities, as OpenSSL finds them. */
#pragma once

#include "base/error.h"

bool authorities_load(GError **error);
/* An array of those with this subject. Both are DER in Base64. */
json_t *authorities_find(const char *subject);
