/* The dialer: one unprivileged process for each worker, in the host's network. It is the only way
 * out for gateways, and stands between them and the worker and the api. */
#pragma once

#include "base/error.h"

/* network_site_settings and upstream_proxy_settings. */
bool dialer_read_settings(GError **error);
/* That, and what may need root: it reads the host's authorities. */
bool dialer_prepare(GError **error);
/* Serves workers on `listener` until SIGTERM, which must be blocked. `spool_path` is a folder of
 * its own, which must last. */
bool dialer_run(int listener, const char *spool_path, GError **error);
