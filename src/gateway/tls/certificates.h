/* The certificates that the guest is shown. They are signed by the sandbox's own intermediate,
 * whose key is made here and never leaves the process. */
#pragma once

#include "http/tls.h"

/* Gives `ssl` a certificate for `name`, with its key and chain. May block on the api. */
bool certificates_use(SSL *ssl, const char *name, GError **error);
