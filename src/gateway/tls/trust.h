/* Verifies upstream servers against the host's authorities. A gateway has no files, and all of
 * them would cost it megabytes, so it asks the dialer for those that a chain names. */
#pragma once

#include "http/tls.h"

/* For SSL_CTX_set_cert_verify_callback. */
int trust_verify(X509_STORE_CTX *context, void *unused);
/* For a new dialer, which may trust others. */
void trust_forget(void);
