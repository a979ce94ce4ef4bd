/* TLS on the API's port. */
#pragma once

#include "base/config.h"

#include <openssl/types.h>

extern const Setting listener_settings[];

/* Loads the certificate, if one is set. Without one, `listener`, a socket bound where the API will
 * listen, must be on loopback, unless the
 * operator has allowed plain HTTP. */
bool listener_prepare(int listener, GError **error);
bool listener_is_on_loopback(void);
/* NULL for plain HTTP. */
SSL_CTX *listener_tls(void);
/* The server's own certificate as PEM, without its chain; NULL for plain HTTP. */
char *listener_certificate(void);
