/* TLS 1.2 and 1.3 as a layer of a Stream. */
#pragma once

#include "base/stream.h"

#include <openssl/ssl.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL_CTX, SSL_CTX_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL, SSL_free)

/* Chooses http/1.1 by ALPN. The files are PEM; both are NULL if a callback sets the certificate. */
SSL_CTX *tls_server_context_new(const char *chain_path, const char *key_path, GError **error);
/* Replaces that choice. `protocols` is in ALPN's form, the best first, and is borrowed. */
void tls_server_speaks(SSL_CTX *context, const char *protocols);
/* Verifies servers against `ca_path`; NULL means the system's authorities. */
SSL_CTX *tls_client_context_new(const char *ca_path, GError **error);

/* Each does a handshake, which begins with any bytes that were put back into the stream. After a
 * failure the stream is good only for freeing. */
bool tls_accept(Stream *stream, SSL_CTX *context, Deadline deadline, GError **error);
/* `host`, a name or an address, must match the certificate. */
bool tls_connect(Stream *stream, SSL_CTX *context, const char *host, Deadline deadline,
                 GError **error);
/* For an SSL that the caller has set up, with its accept or connect state. */
bool tls_handshake(Stream *stream, SSL *ssl, Deadline deadline, GError **error);

/* The parts of those, for a caller that cannot block. */
SSL *tls_server_new(SSL_CTX *context, GError **error);
SSL *tls_client_new(SSL_CTX *context, const char *host, GError **error);
/* The stream takes a reference of its own. */
void tls_start(Stream *stream, SSL *ssl);
/* Sets *ret_wait to the poll() events that it needs; to 0 if it has finished, or if a callback has
 * paused it. */
bool tls_try_handshake(SSL *ssl, short *ret_wait, GError **error);

/* Sets `code` with "<context>: <OpenSSL's reason>" and clears OpenSSL's queue. Returns false. */
bool tls_fail(GError **error, ErrorCode code, const char *context);
