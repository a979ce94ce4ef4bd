/* The certificates that the guest is shown. They are signed by the sandbox's own intermediate,
 * whose key is made here and never leaves the process. */
#pragma once

#include "gateway/net/loop.h"
#include "http/tls.h"

/* Gives `ssl` a certificate for `name`, with its key and chain. Only a flow's task may wait here.
 * Set *has_waited to false before the first try. */
Progress certificates_use(SSL *ssl, const char *name, bool *has_waited, GError **error);
