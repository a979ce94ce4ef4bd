/* Keys for the bucket that expire, from an instance role, a container's role or a web identity.
 * An api renews them at half of their life, and workers get the present ones with each heartbeat.
 *
 * The provider's address is always the operator's setting. There is no default, and no search. */
#pragma once

#include "base/error.h"

/* After bucket_configure. Does nothing with a static key. A provider that is down is no failure:
 * requests to the bucket wait for it as they do for S3. */
bool role_keys_start(GError **error);
