#include "control/operation/idempotency.h"

#include "base/clock.h"
#include "control/seal/seal.h"

/* Takes `value`. */
static char *digest_of(json_t *value)
{
    g_autofree char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);
    json_decref(value);
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
}

static json_t *replay(const char *sealed, const char *id, const char *digest, GError **error)
{
    auto_json json_t *record = unseal_json(sealed, id, error);
    if (record && g_strcmp0(json_get_string(record, "request"), digest) != 0) {
        error_set(error, ERROR_IDEMPOTENCY_CONFLICT,
                  "this Idempotency-Key has been used for a different request");
        return NULL;
    }
    return json_incref(json_object_get(record, "result"));
}

/* The request's digest is sealed too, since it could confirm a guess at a secret. */
static bool remember(json_t *result, const char *id, const char *digest, GError **error)
{
    auto_json json_t *record = json_pack("{s:s, s:O}", "request", digest, "result", result);
    g_autofree char *sealed = seal_json(record, id, error);
    return sealed && store_run(SQL("INSERT INTO idempotency_keys (id, record_sealed, created_at)"
                                   " VALUES ($1, $2, $3)",
                                   SQL_TEXT(id), SQL_TEXT(sealed), SQL_INT(clock_now())),
                               error);
}

json_t *idempotency_run(const IdempotencyKey *key, IdempotentFunc run, void *data,
                        bool *ret_is_replay, GError **error)
{
    g_autofree char *id =
        digest_of(json_pack("[s, s, o]", key->organization_id, key->scope, json_text(key->key)));
    g_autofree char *digest = digest_of(json_pack("[O?]", key->request));
    g_autoptr(Transaction) transaction = store_begin_in(
        key->stays_in_organization ? key->organization_id : NULL, key->durability, error);
    if (!transaction)
        return NULL;
    auto_json json_t *row = store_row(
        SQL("SELECT record_sealed FROM idempotency_keys WHERE id = $1", SQL_TEXT(id)), error);
    if (!row)
        return NULL;
    const char *sealed = json_get_string(row, "record_sealed");
    if (ret_is_replay)
        *ret_is_replay = sealed != NULL;
    if (sealed)
        return store_commit(transaction, error) ? replay(sealed, id, digest, error) : NULL;
    auto_json json_t *result = run(data, error);
    return result && remember(result, id, digest, error) && store_commit(transaction, error)
               ? g_steal_pointer(&result)
               : NULL;
}
