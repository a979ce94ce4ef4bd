/* Verifies upstream servers against the host's authorities. A gateway has no files, and all of
 * them would cost it megabytes, so it asks the dialer for those that a chain names. */
#pragma once

#include "gateway/net/uplink.h"
#include "http/tls.h"

/* What one handshake has asked the dialer. */
typedef struct {
    char *subject; /* of the authorities that it lacks, or NULL */
    Call *call;
} TrustQuery;

void trust_query_clear(TrustQuery *query);

/* For SSL_CTX_set_cert_verify_callback; the SSL's app data must be a TrustQuery. If that gets a
 * subject, the handshake pauses, and can go on after trust_fetch. */
int trust_verify(X509_STORE_CTX *context, void *unused);
Progress trust_fetch(TrustQuery *query, Task *task, GError **error);
/* For a new dialer, which may trust others. */
void trust_forget(void);
