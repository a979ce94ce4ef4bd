/* Encryption at rest, with master keys from a file outside the database.
 *
 * The file has a key on each line, "v1:" and 64 hex digits; the first seals, and all unseal. A
 * sealed value is the text "v1.<key id>.<base64 of nonce, AES-256-GCM ciphertext and tag>". */
#pragma once

#include "base/json.h"

/* Both run before any thread starts. */
bool seal_load_keys(const char *path, GError **error);
/* Makes the file, unless it exists or the store holds sealed values, and loads it if no keys are
 * loaded. Fails if the store was sealed with a key that is not among them. */
bool seal_start(const char *default_path, GError **error);
/* Whether seal_start would find those keys. Changes nothing. */
bool seal_try(const char *default_path, GError **error);

/* If the key file is the one that seal_start makes, puts a new key first in it. An operator's file
 * stays as it is. One call at a time. */
bool seal_rotate(bool *ret_is_new, GError **error);
/* Notes that no stored value needs another key than the one that seals. */
bool seal_forget_old_keys(GError **error);
/* Of the key that seals. */
const char *seal_key_id(void);

/* `owner`, such as a row's id, must be the same to unseal: a value cannot be moved elsewhere. */
char *seal_json(const json_t *value, const char *owner, GError **error);
json_t *unseal_json(const char *sealed, const char *owner, GError **error);
