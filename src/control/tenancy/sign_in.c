#include "control/tenancy/sign_in.h"

#include "base/clock.h"
#include "base/id.h"
#include "control/tenancy/caller.h"
#include "control/tenancy/issuer.h"
#include "store/store.h"

#define TICKET_PREFIX "ticket_"
#define TICKET_LIFETIME MINUTES(5)
#define TOKEN_LIFETIME HOURS(12)
#define SIGN_INS_MAX 1000 /* for each key */

static char *secret_new(const char *prefix)
{
    g_autofree char *digits = random_hex(24);
    return g_strconcat(prefix, digits, NULL);
}

static bool check_room(const char *key_hash, GError **error)
{
    auto_json json_t *row =
        store_row(SQL("SELECT count(*) AS count FROM sign_ins WHERE key_hash = $1"
                      " AND expires_at > $2",
                      SQL_TEXT(key_hash), SQL_INT(clock_now())),
                  error);
    return row && (json_get_int(row, "count") < SIGN_INS_MAX ||
                   fail(error, ERROR_QUOTA, "a key may have %d sign-ins", SIGN_INS_MAX));
}

bool sign_in_check_is_key(const char *token, GError **error)
{
    return !g_str_has_prefix(token, SIGN_IN_TOKEN_PREFIX) ||
           fail(error, ERROR_FORBIDDEN, "this needs an API key, not a browser's token");
}

char *sign_in_issue_ticket(const char *key, int64_t *ret_expires_at, GError **error)
{
    if (!sign_in_check_is_key(key, error))
        return NULL;
    g_autofree char *ticket = secret_new(TICKET_PREFIX);
    g_autofree char *hash = auth_hash_token(ticket);
    g_autofree char *key_hash = auth_hash_token(key);
    int64_t expires_at = clock_now() + TICKET_LIFETIME;
    if (!check_room(key_hash, error) ||
        !store_run(SQL("INSERT INTO sign_ins (id, key_hash, expires_at) VALUES ($1, $2, $3)",
                       SQL_TEXT(hash), SQL_TEXT(key_hash), SQL_INT(expires_at)),
                   error))
        return NULL;
    *ret_expires_at = expires_at;
    return g_steal_pointer(&ticket);
}

static bool fail_ticket(GError **error)
{
    return fail(error, ERROR_UNAUTHORIZED, "this link has been used, or has expired");
}

/* Reads before it writes, so that callers without a key cannot hold up the store's writers. */
static bool replace_ticket(const char *ticket, const char *token, int64_t expires_at,
                           GError **error)
{
    if (!g_str_has_prefix(ticket, TICKET_PREFIX))
        return fail_ticket(error);
    g_autofree char *old_hash = auth_hash_token(ticket);
    g_autofree char *new_hash = auth_hash_token(token);
    auto_json json_t *row =
        store_row(SQL("SELECT id FROM sign_ins WHERE id = $1 AND expires_at > $2",
                      SQL_TEXT(old_hash), SQL_INT(clock_now())),
                  error);
    if (json_object_size(row) > 0) {
        json_decref(row);
        row =
            store_row(SQL("UPDATE sign_ins SET id = $2, expires_at = $3 WHERE id = $1 RETURNING id",
                          SQL_TEXT(old_hash), SQL_TEXT(new_hash), SQL_INT(expires_at)),
                      error);
    }
    return row && (json_object_size(row) > 0 || fail_ticket(error));
}

char *sign_in_redeem(const char *ticket, int64_t *ret_expires_at, GError **error)
{
    g_autofree char *token = secret_new(SIGN_IN_TOKEN_PREFIX);
    int64_t expires_at = clock_now() + TOKEN_LIFETIME;
    if (!replace_ticket(ticket, token, expires_at, error))
        return NULL;
    *ret_expires_at = expires_at;
    return g_steal_pointer(&token);
}

bool sign_in_end(const char *token, GError **error)
{
    if (!g_str_has_prefix(token, SIGN_IN_TOKEN_PREFIX))
        return fail(error, ERROR_INVALID, "this is an API key, not a browser's token");
    g_autofree char *hash = auth_hash_token(token);
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction ||
        !store_run(SQL("DELETE FROM sign_ins WHERE id = $1", SQL_TEXT(hash)), error))
        return false;
    issuer_unwatch_all();
    issuer_announce_end(hash);
    return store_commit(transaction, error);
}

bool sign_in_end_all(const char *key_hash, GError **error)
{
    auto_json json_t *rows = store_rows(
        SQL("DELETE FROM sign_ins WHERE key_hash = $1 RETURNING id", SQL_TEXT(key_hash)), error);
    for (size_t i = 0; i < json_array_size(rows); i++)
        issuer_announce_end(json_get_string(json_array_get(rows, i), "id"));
    return rows != NULL;
}
