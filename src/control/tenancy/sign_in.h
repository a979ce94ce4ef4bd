/* Signing a browser in without giving it an API key. A key buys a ticket, which is good once and
 * briefly, and so may travel in a link. The ticket buys a token, which auth_identify takes for the
 * key until it expires or the key is revoked. */
#pragma once

#include "base/error.h"

#include <stdint.h>

#define SIGN_IN_TOKEN_PREFIX "web_"

/* Refuses a browser's token, which must not make a ticket or a key that would outlast it. */
bool sign_in_check_is_key(const char *token, GError **error);

/* `key` must be an API key. */
char *sign_in_issue_ticket(const char *key, int64_t *ret_expires_at, GError **error);
/* Returns the token. An unknown, used or expired ticket is ERROR_UNAUTHORIZED. */
char *sign_in_redeem(const char *ticket, int64_t *ret_expires_at, GError **error);
/* Both also end the streams and sessions that the tokens have opened. The second belongs in the
 * transaction that deletes the key. */
bool sign_in_end(const char *token, GError **error);
bool sign_in_end_all(const char *key_hash, GError **error);
