#include "control/seal/reseal.h"

#include "base/cleanup.h"
#include "control/seal/seal.h"
#include "store/store.h"

typedef struct {
    const char *find; /* a batch of {id, owner, sealed} after $2 whose key is not $1 */
    const char *replace;
} SealedColumn;

#define SEALED_COLUMN(table, column, owner)                                                        \
    {"SELECT id, " owner " AS owner, " column " AS sealed FROM " table " WHERE " column            \
     " NOT LIKE '%.' || $1 || '.%' AND id > $2 ORDER BY id LIMIT 200",                             \
     "UPDATE " table " SET " column " = $3 WHERE id = $1 AND " column " = $2"}

/* Every column whose name ends in _sealed. One that is copied comes before its copy. */
static const SealedColumn columns[] = {
    SEALED_COLUMN("annotations", "document_sealed", "id"),
    SEALED_COLUMN("audit_chains", "ends_sealed", "id"),
    SEALED_COLUMN("authorities", "key_sealed", "id"),
    SEALED_COLUMN("credentials", "value_sealed", "id"),
    SEALED_COLUMN("e2b_tokens", "tokens_sealed", "id"),
    SEALED_COLUMN("idempotency_keys", "record_sealed", "id"),
    SEALED_COLUMN("pending_calls", "call_sealed", "id"),
    SEALED_COLUMN("sandboxes", "env_sealed", "id"),
    SEALED_COLUMN("sandboxes", "services_sealed", "id"),
    SEALED_COLUMN("sessions", "secret_sealed", "id"),
    SEALED_COLUMN("snapshots", "env_sealed", "sandbox_id"),
    SEALED_COLUMN("snapshots", "services_sealed", "sandbox_id"),
    SEALED_COLUMN("workspaces", "create_sealed", "id"),
};

static bool reseal_row(const SealedColumn *column, const json_t *row, GError **error)
{
    const char *owner = json_get_string(row, "owner");
    const char *old = json_get_string(row, "sealed");
    auto_json json_t *value = unseal_json(old, owner, error);
    g_autofree char *sealed = value ? seal_json(value, owner, error) : NULL;
    const SqlValue values[] = {
        SQL_TEXT(json_get_string(row, "id")), SQL_TEXT(old), SQL_TEXT(sealed), {0}};
    return sealed && store_run((Sql){column->replace, values}, error);
}

/* Reading inside the transaction waits for a writer that still has the old key in hand. */
static json_t *reseal_batch(const SealedColumn *column, const char *after, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    const SqlValue values[] = {SQL_TEXT(seal_key_id()), SQL_TEXT(after), {0}};
    auto_json json_t *rows = transaction ? store_rows((Sql){column->find, values}, error) : NULL;
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!reseal_row(column, json_array_get(rows, i), error))
            return NULL;
    return rows && store_commit(transaction, error) ? g_steal_pointer(&rows) : NULL;
}

static bool reseal_column(const SealedColumn *column, json_int_t *count, GError **error)
{
    g_autofree char *after = g_strdup("");
    for (;;) {
        auto_json json_t *rows = reseal_batch(column, after, error);
        size_t size = json_array_size(rows);
        if (size == 0)
            return rows != NULL;
        *count += (json_int_t)size;
        g_free(after);
        after = g_strdup(json_get_string(json_array_get(rows, size - 1), "id"));
    }
}

json_t *reseal_all(GError **error)
{
    static GMutex lock;
    SCOPE_LOCK(&lock);
    bool is_new = false;
    if (!seal_rotate(&is_new, error))
        return NULL;
    /* Until a pass finds nothing, since a value may have been on its way during the one before. */
    json_int_t count = 0;
    for (json_int_t before = -1; count != before;) {
        before = count;
        for (size_t i = 0; i < G_N_ELEMENTS(columns); i++)
            if (!reseal_column(&columns[i], &count, error))
                return NULL;
    }
    if (!seal_forget_old_keys(error))
        return NULL;
    return json_pack("{s:s, s:b, s:I}", "key_id", seal_key_id(), "is_new", is_new, "resealed",
                     count);
}
