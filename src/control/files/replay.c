#include "control/files/replay.h"

#include "base/id.h"
#include "control/idle/uptime.h"
#include "store/bus.h"

#include <openssl/hmac.h>
#include <string.h>

#define TOPIC_FILE_KEY "file_key"
#define REPLAY_TIME SECONDS(60)
/* After this long a run that has not reported is taken to have died with its process. */
#define LEASE_TIME MINUTES(2)

/* Keyed, since a plain digest could confirm a guess at a secret in the file. */
static char *digest_of(const char *secret, const char *text)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    HMAC(EVP_sha256(), secret, (int)strlen(secret), (const unsigned char *)text, strlen(text),
         digest, &size);
    return hex_encode(digest, size);
}

typedef struct {
    json_t *result;     /* to replay */
    int64_t busy_until; /* another run has the key; 0 if this one has */
} Claim;

static bool claim(const FileKey *key, const char *id, const char *digest, Claim *ret,
                  GError **error)
{
    int64_t now = clock_now();
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    auto_json json_t *row =
        transaction
            ? store_row(SQL("INSERT INTO file_keys (id, digest, used_at) VALUES ($1, $2, $3)"
                            " ON CONFLICT (id) DO UPDATE SET digest = file_keys.digest"
                            " RETURNING digest, used_at, result_json, held_until",
                            SQL_TEXT(id), SQL_TEXT(digest), SQL_INT(now)),
                        error)
            : NULL;
    if (!row)
        return false;
    if (!g_str_equal(json_get_string(row, "digest"), digest) &&
        json_get_int(row, "used_at") > uptime_ago(FILE_KEY_LIFETIME))
        return fail(error, ERROR_IDEMPOTENCY_CONFLICT,
                    "this Idempotency-Key has been used for a different request");

    int64_t held_until = json_get_int(row, "held_until");
    /* A client can retry only while the daemon is up. */
    bool has_result = json_object_get(row, "result_json") != NULL;
    bool is_held = held_until > (has_result ? uptime_ago(REPLAY_TIME) + REPLAY_TIME : now);
    json_t *result = is_held ? json_object_get(row, "result_json") : NULL;
    if (!is_held && !key->always_runs)
        held_until = now + LEASE_TIME;
    if (!store_run(SQL("UPDATE file_keys SET digest = $2, used_at = $3, held_until = $4,"
                       " result_json = $5 WHERE id = $1",
                       SQL_TEXT(id), SQL_TEXT(digest), SQL_INT(now), SQL_INT(held_until),
                       SQL_JSON(result)),
                   error) ||
        !store_commit(transaction, error))
        return false;
    *ret = (Claim){json_incref(result), is_held && !result ? held_until : 0};
    return true;
}

/* The files have been changed whether or not this works, so its failure is not the request's. */
static void release(const char *id, const json_t *result)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, NULL);
    if (transaction &&
        store_run(SQL("UPDATE file_keys SET result_json = $2, held_until = $3 WHERE id = $1",
                      SQL_TEXT(id), SQL_JSON(result),
                      SQL_INT(result ? clock_now() + REPLAY_TIME : 0)),
                  NULL)) {
        store_notify(TOPIC_FILE_KEY, id);
        store_commit(transaction, NULL);
    }
}

json_t *files_run_keyed(const FileKey *key, IdempotentFunc run, void *data, GError **error)
{
    g_autofree char *scope = g_strjoin(" ", key->sandbox_id, key->scope, NULL);
    g_autofree char *id = digest_of(key->key, scope);
    g_autofree char *request = json_dumps(key->request, JSON_COMPACT | JSON_SORT_KEYS);
    g_autofree char *digest = digest_of(key->key, request);
    g_clear_pointer(&request, g_free);

    g_autoptr(Subscription) released = bus_subscribe(TOPIC_FILE_KEY, id, error);
    Claim held = {0};
    do {
        if (held.busy_until)
            subscription_wait(released, deadline_in(held.busy_until - clock_now()));
        if (!released || !claim(key, id, digest, &held, error))
            return NULL;
    } while (held.busy_until);
    if (held.result)
        return held.result;
    json_t *result = run(data, error);
    if (!key->always_runs)
        release(id, result);
    return result;
}
