#include "control/e2b/tokens.h"

#include "base/id.h"
#include "control/seal/seal.h"
#include "control/tenancy/issuer.h"
#include "store/store.h"

#define TOKEN_BYTES (E2B_TOKEN_SIZE / 2)
#define SELECT_VALID "SELECT t.* FROM e2b_tokens t WHERE " ISSUER_IS_VALID("t.issuer")

static bool read_tokens(const json_t *row, E2bTokens *ret, GError **error)
{
    auto_json json_t *tokens =
        unseal_json(json_get_string(row, "tokens_sealed"), json_get_string(row, "id"), error);
    if (!tokens)
        return false;
    g_strlcpy(ret->envd, json_get_string(tokens, "envd"), sizeof ret->envd);
    g_strlcpy(ret->traffic, json_get_string(tokens, "traffic"), sizeof ret->traffic);
    return true;
}

/* Returns the row, which is an earlier one if two requests have raced. */
static json_t *insert(const Caller *caller, const char *sandbox_id, GError **error)
{
    g_autofree char *id = id_new("");
    g_autofree char *envd = random_hex(TOKEN_BYTES);
    g_autofree char *traffic = random_hex(TOKEN_BYTES);
    auto_json json_t *tokens = json_pack("{s:s, s:s}", "envd", envd, "traffic", traffic);
    g_autofree char *sealed = seal_json(tokens, id, error);
    if (!sealed)
        return NULL;
    return store_row(SQL("INSERT INTO e2b_tokens (id, sandbox_id, issuer, tokens_sealed)"
                         " VALUES ($1, $2, $3, $4) ON CONFLICT (sandbox_id, issuer)"
                         " DO UPDATE SET issuer = $3 RETURNING *",
                         SQL_TEXT(id), SQL_TEXT(sandbox_id), SQL_TEXT(caller->issuer),
                         SQL_TEXT(sealed)),
                     error);
}

bool e2b_tokens_issue(const Caller *caller, const char *sandbox_id, E2bTokens *ret, GError **error)
{
    auto_json json_t *row =
        store_row(SQL("SELECT * FROM e2b_tokens WHERE sandbox_id = $1 AND issuer = $2",
                      SQL_TEXT(sandbox_id), SQL_TEXT(caller->issuer)),
                  error);
    if (row && json_object_size(row) == 0) {
        json_decref(row);
        row = insert(caller, sandbox_id, error);
    }
    return row && read_tokens(row, ret, error);
}

/* The first row whose tokens pass, or an empty object. */
static json_t *find_passing(Sql sql, E2bTokenTest test, const void *data, GError **error)
{
    auto_json json_t *rows = store_rows(sql, error);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        E2bTokens tokens;
        if (!read_tokens(json_array_get(rows, i), &tokens, error))
            return NULL;
        if (test(&tokens, data))
            return json_incref(json_array_get(rows, i));
    }
    return rows ? json_object() : NULL;
}

bool e2b_tokens_admit(const char *sandbox_id, E2bTokenTest test, const void *data, ErrorCode code,
                      const char *refusal, GError **error)
{
    auto_json json_t *row = find_passing(
        SQL(SELECT_VALID " AND t.sandbox_id = $1", SQL_TEXT(sandbox_id)), test, data, error);
    if (row && json_object_size(row) == 0)
        return fail(error, code, "%s", refusal);
    return row && issuer_watch(json_get_string(row, "issuer"), error);
}

char *e2b_tokens_search(E2bTokenTest test, const void *data, GError **error)
{
    auto_json json_t *row = find_passing(
        SQL(SELECT_VALID
            " AND t.sandbox_id IN (SELECT id FROM sandboxes WHERE deleted_at IS NULL)"),
        test, data, error);
    if (row && json_object_size(row) == 0)
        error_set(error, ERROR_NOT_FOUND, "no such sandbox");
    return g_strdup(json_get_string(row, "sandbox_id"));
}
