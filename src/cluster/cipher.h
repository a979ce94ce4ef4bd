/* What the bucket holds is compressed with zstd, then encrypted with AES-256-GCM under a key that
 * is derived for that piece alone: a random salt, the ciphertext and the tag. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* The piece can be opened only with the same `label`, so it cannot stand in for another. */
GByteArray *cipher_seal(const uint8_t *key, GBytes *label, const void *data, size_t size);
/* Damage is ERROR_PRECONDITION. */
GByteArray *cipher_open(const uint8_t *key, GBytes *label, const uint8_t *sealed, size_t size,
                        GError **error);
