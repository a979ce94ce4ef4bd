#include "control/tenancy/auth.h"

#include "base/clock.h"
#include "base/id.h"
#include "control/tenancy/issuer.h"
#include "control/tenancy/organization.h"
#include "control/tenancy/rate.h"
#include "control/tenancy/sign_in.h"
#include "store/store.h"

#define KEYS_MAX 1000 /* for each organization */
#define FIRST_KEY_ID "key_00000000-0000-0000-0000-000000000000"
#define SELECT_CALLER                                                                              \
    "SELECT id, organization_id, user_id, role, token_hash, (SELECT requests_per_second"           \
    " FROM organizations WHERE id = organization_id) AS requests_per_second"                       \
    " FROM api_keys WHERE token_hash = "
#define SELECT_KEYS                                                                                \
    "SELECT k.id, k.name, k.role, o.name AS organization, u.name AS user_name, k.created_at"       \
    " FROM api_keys k JOIN organizations o ON o.id = k.organization_id"                            \
    " JOIN users u ON u.id = k.user_id"

/* Replaces the parts of `owner` that `spec` names, making them if they are new. */
static bool find_owner(const KeySpec *spec, Caller *owner, GError **error)
{
    if (spec->organization &&
        !organization_find_or_make(spec->organization, owner->organization_id, error))
        return false;
    const char *name = spec->organization && !spec->user ? "admin" : spec->user;
    if (!name)
        return true;
    g_autofree char *id = id_new("usr_");
    auto_json json_t *user = store_find(
        "user",
        SQL("INSERT INTO users (id, organization_id, name, created_at) VALUES ($1, $2, $3, $4)"
            " ON CONFLICT (organization_id, name) DO UPDATE SET name = $3 RETURNING id",
            SQL_TEXT(id), SQL_TEXT(owner->organization_id), SQL_TEXT(name), SQL_INT(clock_now())),
        error);
    return user && g_strlcpy(owner->user_id, json_get_string(user, "id"), ID_SIZE);
}

static json_t *insert_key(const char *id, Caller owner, const KeySpec *spec, const char *token,
                          GError **error)
{
    g_autofree char *hash = auth_hash_token(token);
    if (!find_owner(spec, &owner, error))
        return NULL;
    auto_json json_t *keys =
        store_row(SQL("SELECT count(*) AS count FROM api_keys WHERE organization_id = $1",
                      SQL_TEXT(owner.organization_id)),
                  error);
    if (!keys ||
        !(json_get_int(keys, "count") < KEYS_MAX ||
          fail(error, ERROR_QUOTA, "an organization may have %d API keys", KEYS_MAX)) ||
        !store_run(SQL("INSERT INTO api_keys"
                       " (id, token_hash, organization_id, user_id, name, role, created_at)"
                       " VALUES ($1, $2, $3, $4, $5, $6, $7)",
                       SQL_TEXT(id), SQL_TEXT(hash), SQL_TEXT(owner.organization_id),
                       SQL_TEXT(owner.user_id), SQL_TEXT(spec->name),
                       SQL_TEXT(role_name(spec->role)), SQL_INT(clock_now())),
                   error))
        return NULL;
    return store_find("API key", SQL(SELECT_KEYS " WHERE k.id = $1", SQL_TEXT(id)), error);
}

/* `key` is the row of one that has just been deleted. */
static bool end_tokens_of(const json_t *key, GError **error)
{
    issuer_announce_end(json_get_string(key, "token_hash"));
    return sign_in_end_all(json_get_string(key, "token_hash"), error) &&
           organization_end_old_tokens(json_get_string(key, "organization_id"), error);
}

/* A new first key revokes the one before it. */
bool auth_bootstrap(const char *token, GError **error)
{
    g_autofree char *hash = auth_hash_token(token);
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction)
        return false;
    auto_json json_t *old =
        store_row(SQL("SELECT * FROM api_keys WHERE id = $1", SQL_TEXT(FIRST_KEY_ID)), error);
    if (!old || g_strcmp0(json_get_string(old, "token_hash"), hash) == 0)
        return old != NULL;
    if (json_object_size(old) > 0 &&
        !(store_run(SQL("DELETE FROM api_keys WHERE id = $1", SQL_TEXT(FIRST_KEY_ID)), error) &&
          end_tokens_of(old, error)))
        return false;
    KeySpec spec = {"admin.token", FIRST_ORGANIZATION, "admin", ROLE_OPERATOR};
    auto_json json_t *key = insert_key(FIRST_KEY_ID, (Caller){0}, &spec, token, error);
    return key && store_commit(transaction, error);
}

static json_t *find_key(const char *token, GError **error)
{
    g_autofree char *hash = auth_hash_token(token);
    if (g_str_has_prefix(token, SIGN_IN_TOKEN_PREFIX))
        return store_row(SQL(SELECT_CALLER "(SELECT key_hash FROM sign_ins"
                                           " WHERE sign_ins.id = $1 AND sign_ins.expires_at > $2)",
                             SQL_TEXT(hash), SQL_INT(clock_now())),
                         error);
    return store_row(SQL(SELECT_CALLER "$1", SQL_TEXT(hash)), error);
}

bool auth_identify(const char *token, Caller *ret, GError **error)
{
    if (!token)
        return fail(error, ERROR_UNAUTHORIZED, "the request has no API key");
    auto_json json_t *key = find_key(token, error);
    if (!key)
        return false;
    if (json_object_size(key) == 0)
        return fail(error, ERROR_UNAUTHORIZED, "the API key is not valid");
    g_strlcpy(ret->key_id, json_get_string(key, "id"), ID_SIZE);
    g_strlcpy(ret->organization_id, json_get_string(key, "organization_id"), ID_SIZE);
    g_strlcpy(ret->user_id, json_get_string(key, "user_id"), ID_SIZE);
    ret->role = role_from_name(json_get_string(key, "role"));
    ret->requests_per_second = json_get_int(key, "requests_per_second");
    g_strlcpy(ret->issuer, json_get_string(key, "token_hash"), sizeof ret->issuer);
    if (!issuer_watch(ret->issuer, error))
        return false;
    if (!g_str_has_prefix(token, SIGN_IN_TOKEN_PREFIX))
        return true;
    g_autofree char *hash = auth_hash_token(token);
    g_strlcpy(ret->issuer, hash, sizeof ret->issuer);
    return issuer_watch(ret->issuer, error);
}

bool auth_admit(const char *token, Caller *ret, GError **error)
{
    return auth_identify(token, ret, error) &&
           (ret->requests_per_second == 0 || ret->role == ROLE_OPERATOR ||
            rate_admit(ret->organization_id, ret->requests_per_second, error));
}

json_t *auth_create_key(const Caller *caller, const KeySpec *spec, GError **error)
{
    if (!auth_require(caller, spec->organization ? ROLE_OPERATOR : MAX(spec->role, ROLE_ADMIN),
                      error) ||
        !auth_check_name("name", spec->name, error) ||
        !auth_check_name("user", spec->user, error) ||
        !auth_check_name("organization", spec->organization, error))
        return NULL;
    g_autofree char *id = id_new("key_");
    /* The form that the E2B SDKs insist on. */
    g_autofree char *secret = random_hex(32);
    g_autofree char *token = g_strconcat("e2b_", secret, NULL);
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *key = transaction ? insert_key(id, *caller, spec, token, error) : NULL;
    if (!key || !store_commit(transaction, error))
        return NULL;
    json_object_set_new(key, "token", json_string(token));
    return g_steal_pointer(&key);
}

json_t *auth_list_keys(const Caller *caller, const char *before_id, int64_t limit, GError **error)
{
    return store_rows(SQL(SELECT_KEYS " WHERE ($1 = 1 OR k.organization_id = $2) AND k.id < $3"
                                      " ORDER BY k.id DESC LIMIT $4",
                          SQL_INT(caller->role == ROLE_OPERATOR), SQL_TEXT(caller->organization_id),
                          SQL_TEXT(before_id ? before_id : ID_AFTER_ALL), SQL_INT(limit)),
                      error);
}

bool auth_revoke_key(const Caller *caller, const char *key_id, GError **error)
{
    if (!id_is_valid(key_id, "key_"))
        return fail(error, ERROR_INVALID, "a key's id is `key_` and a UUID");
    if (g_str_equal(key_id, caller->key_id))
        return fail(error, ERROR_CONFLICT, "a key cannot revoke itself");
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction)
        return false;
    auto_json json_t *key = store_find("API key",
                                       SQL("DELETE FROM api_keys WHERE id = $1 AND ($2 = 1 OR "
                                           "organization_id = $3) RETURNING *",
                                           SQL_TEXT(key_id), SQL_INT(caller->role == ROLE_OPERATOR),
                                           SQL_TEXT(caller->organization_id)),
                                       error);
    return key && auth_require(caller, role_from_name(json_get_string(key, "role")), error) &&
           (!g_str_equal(key_id, FIRST_KEY_ID) ||
            fail(error, ERROR_CONFLICT,
                 "to replace this key, remove admin.token and restart the daemon")) &&
           end_tokens_of(key, error) && store_commit(transaction, error);
}

bool auth_revoke_all(const char *organization_id, GError **error)
{
    auto_json json_t *keys =
        store_rows(SQL("DELETE FROM api_keys WHERE organization_id = $1 RETURNING *",
                       SQL_TEXT(organization_id)),
                   error);
    for (size_t i = 0; i < json_array_size(keys); i++)
        if (!end_tokens_of(json_array_get(keys, i), error))
            return false;
    return keys &&
           store_run(SQL("DELETE FROM users WHERE organization_id = $1", SQL_TEXT(organization_id)),
                     error);
}
