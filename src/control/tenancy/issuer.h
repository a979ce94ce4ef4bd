/* Revoking an API key ends all that it issued, on every replica.
 *
 * Each token stores its issuer, which is the hash of the key that asked for it, and is valid only
 * while that key exists. A token from a version that stored none has its organization's id there,
 * and ends when any key of that organization does. One that a browser asked for has the hash of the
 * browser's own token, and ends at its sign-out too.
 *
 * Each request runs in an IssuerScope. Whatever lets it in, a key or a token, calls issuer_watch,
 * and from then on the end of that issuer aborts the client's connection. So no handler has to
 * look for revocations itself. */
#pragma once

#include "base/stream.h"

/* An SQL condition. */
#define ISSUER_IS_VALID(issuer)                                                                    \
    "(EXISTS (SELECT 1 FROM api_keys WHERE api_keys.token_hash = " issuer ") OR EXISTS (SELECT 1"  \
    " FROM organizations WHERE organizations.id = " issuer " AND has_old_tokens = 1)"              \
    " OR EXISTS (SELECT 1 FROM sign_ins JOIN api_keys ON api_keys.token_hash = sign_ins.key_hash"  \
    " WHERE sign_ins.id = " issuer "))"

typedef struct IssuerScope IssuerScope;

/* For the request that this thread is about to serve. */
IssuerScope *issuer_scope_begin(Stream *client);
void issuer_scope_end(IssuerScope *scope);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(IssuerScope, issuer_scope_end)

/* For an issuer that this request has found valid in the store. ERROR_UNAUTHORIZED if it has ended
 * since. */
bool issuer_watch(const char *issuer, GError **error);
/* The same for one that it has not looked up. */
bool issuer_check(const char *issuer, GError **error);
/* Lets this request be answered after it has ended its own issuer. */
void issuer_unwatch_all(void);
/* In the transaction that ends the issuer. */
void issuer_announce_end(const char *issuer);
