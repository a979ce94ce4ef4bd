#include "control/e2b/snapshot.h"

#include "store/store.h"

Operation *e2b_snapshot_take(const Sandbox *sandbox, const char *name, bool is_disk_only,
                             GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    g_autoptr(Operation) checkpoint =
        transaction ? lifecycle_checkpoint(sandbox, name, is_disk_only, error) : NULL;
    return checkpoint &&
                   store_run(SQL("INSERT INTO e2b_snapshots (id) VALUES ($1)",
                                 SQL_TEXT(checkpoint->snapshot_id)),
                             error) &&
                   store_commit(transaction, error)
               ? g_steal_pointer(&checkpoint)
               : NULL;
}

bool e2b_snapshot_is_ours(const char *snapshot_id, bool *ret, GError **error)
{
    auto_json json_t *row =
        store_row(SQL("SELECT id FROM e2b_snapshots WHERE id = $1", SQL_TEXT(snapshot_id)), error);
    *ret = json_object_size(row) > 0;
    return row != NULL;
}
