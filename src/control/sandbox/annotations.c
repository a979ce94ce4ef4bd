#include "control/sandbox/annotations.h"

#include "control/seal/seal.h"
#include "store/store.h"

json_t *annotations_get(const char *sandbox_id, GError **error)
{
    auto_json json_t *row = store_row(
        SQL("SELECT document_sealed FROM annotations WHERE id = $1", SQL_TEXT(sandbox_id)), error);
    const char *sealed = json_get_string(row, "document_sealed");
    return sealed ? unseal_json(sealed, sandbox_id, error) : g_steal_pointer(&row);
}

bool annotations_put(const char *sandbox_id, const json_t *document, GError **error)
{
    /* Sealed inside the transaction, so that a rotation of the master key waits for it. */
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    g_autofree char *sealed = transaction ? seal_json(document, sandbox_id, error) : NULL;
    if (!sealed)
        return false;
    auto_json json_t *row =
        store_find("sandbox",
                   SQL("INSERT INTO annotations (id, document_sealed)"
                       " SELECT id, $2 FROM sandboxes WHERE id = $1 AND deleted_at IS NULL"
                       " ON CONFLICT (id) DO UPDATE SET document_sealed = $2 RETURNING id",
                       SQL_TEXT(sandbox_id), SQL_TEXT(sealed)),
                   error);
    return row && store_commit(transaction, error);
}

bool annotations_forget(const char *sandbox_id, GError **error)
{
    return store_run(SQL("DELETE FROM annotations WHERE id = $1", SQL_TEXT(sandbox_id)), error);
}
