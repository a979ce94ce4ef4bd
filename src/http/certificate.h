/* What the makers of X.509 certificates share. */
#pragma once

#include <glib.h>
#include <openssl/x509v3.h>
#include <stdbool.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_PKEY, EVP_PKEY_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509, X509_free)

/* One with a random serial number, and as yet no validity, extension or signature. Without an
 * `issuer` it is its own. NULL on failure. */
X509 *certificate_new(const char *common_name, EVP_PKEY *key, const X509 *issuer);
/* `id` is an NID, and `value` is written as in OpenSSL's configuration. */
bool certificate_add_extension(X509 *certificate, X509 *issuer, int id, const char *value);
