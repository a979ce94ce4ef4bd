/* The dialer: one unprivileged process for each worker, in the host's network. It is the only way
 * out for gateways, and stands between them and the worker and the api. */
#pragma once

#include "base/config.h"

/* Besides network_site_settings. */
extern const Setting dialer_settings[];

/* All that needs root, for a process of the dialer's own: it reads the host's authorities, makes
 * `spool_path`, gives it to `owner`, and makes it the working directory. */
bool dialer_prepare(const char *spool_path, uid_t owner, GError **error);
/* Takes `worker_fd`, a SOCK_SEQPACKET socket to the worker, and serves until that ends. */
bool dialer_run(int worker_fd, GError **error);
