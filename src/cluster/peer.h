/* Mutual TLS between hosts. Each side has a key of its own, and knows the other by the SHA-256 of
 * its certificate, which it learnt when the worker joined. So there is no authority to guard, and
 * nothing expires. */
#pragma once

#include "base/stream.h"

#define FINGERPRINT_SIZE 65

/* A new key and its self-signed certificate, as PEM. */
char *peer_make_identity(GError **error);
/* Runs once, before any connection. */
bool peer_use_identity(const char *pem, GError **error);

/* Both give the other side's fingerprint, which the caller must check. `address` is HOST:PORT. */
Stream *peer_connect(const char *address, char ret_fingerprint[FINGERPRINT_SIZE], GError **error);
/* Calls `serve` on a thread for each connection whose handshake succeeds. Runs once. */
typedef void (*PeerHandler)(Stream *connection, const char *fingerprint);
bool peer_serve(int listener, PeerHandler serve, GError **error);
/* For a connection that is to carry a guest's stream, whose reader may stall for long. */
void peer_allow_stalls(Stream *connection);

/* Shows that `role` has the join token, to the holder of `fingerprint` and nobody else. */
char *peer_proof(const char *role, const char *fingerprint);
bool peer_check_proof(const char *proof, const char *role, const char *fingerprint, GError **error);
