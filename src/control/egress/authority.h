/* The deployment's root CA. Its key is sealed in the store, and never leaves the api. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

#include <openssl/types.h>

#define AUTHORITY_LEASE HOURS(24)

/* Loads it, or makes it if the store has none. Before any of the rest. */
bool authority_start(GError **error);
/* Its certificate in three forms, all borrowed. */
const char *authority_pem(void);
X509 *authority_certificate(void);
GBytes *authority_nss_database(void);

/* For the keys of another authority, such as the cluster's: those that are stored under `id`. If
 * there are none, `fresh` become them. */
json_t *authority_keep_keys(const char *id, const json_t *fresh, GError **error);

/* A sandbox's intermediate for an uncompressed P-256 point, as DER. */
GBytes *authority_issue(const char *sandbox_id, GBytes *public_key, GError **error);
