/* The Chrome DevTools Protocol's discovery documents, whose URLs must lead back through us. */
#pragma once

#include "base/error.h"

#define CDP_MAX_DOCUMENT_SIZE (1 << 20)

bool cdp_is_discovery(const char *path);
/* Appends `document` to `out`, its debugger URLs moved under `base`, which is a host and a path.
 * What is not JSON stays as it is. */
void cdp_rewrite(const GString *document, const char *base, bool is_secure, GString *out);
