/* TLS 1.2 and 1.3 as a layer of a Stream. */
#pragma once

#include "base/stream.h"

#include <openssl/ssl.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL_CTX, SSL_CTX_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL, SSL_free)

/* Chooses http/1.1 by ALPN. The files are PEM; both are NULL if a callback sets the certificate. */
SSL_CTX *tls_server_context_new(const char *chain_path, const char *key_path, GError **error);
/* Verifies servers against `ca_path`; NULL means the system's authorities. */
SSL_CTX *tls_client_context_new(const char *ca_path, GError **error);

/* Each does a handshake, which begins with any bytes that were put back into the stream. After a
 * failure the stream is good only for freeing. */
bool tls_accept(Stream *stream, SSL_CTX *context, Deadline deadline, GError **error);
/* `host`, a name or an address, must match the certificate. */
bool tls_connect(Stream *stream, SSL_CTX *context, const char *host, Deadline deadline,
                 GError **error);
/* For an SSL that the caller has set up, with its accept or connect state. The stream takes a
 * reference of its own. */
bool tls_handshake(Stream *stream, SSL *ssl, Deadline deadline, GError **error);

/* Sets `code` with "<context>: <OpenSSL's reason>" and clears OpenSSL's queue. Returns false. */
bool tls_fail(GError **error, ErrorCode code, const char *context);
