#include "control/sandbox/placement.h"

#include "store/store.h"

bool placement_set_archive(const char *sandbox_id, const char *archive_id, bool is_current,
                           GError **error)
{
    return store_run(SQL("UPDATE sandboxes SET archive_id = coalesce($2, archive_id),"
                         " is_archived = $3 WHERE id = $1",
                         SQL_TEXT(sandbox_id), SQL_TEXT(archive_id), SQL_INT(is_current)),
                     error);
}

bool placement_assign(const char *sandbox_id, const char *node_id, const char *source,
                      GError **error)
{
    return store_run(
        SQL("UPDATE sandboxes SET generation = generation + 1, arriving_from = $3,"
            " left_node_id = CASE WHEN node_id <> $2 THEN node_id ELSE left_node_id END,"
            " node_id = coalesce($2, node_id) WHERE id = $1",
            SQL_TEXT(sandbox_id), SQL_TEXT(node_id), SQL_TEXT(source)),
        error);
}

bool placement_finish_arrival(const char *sandbox_id, GError **error)
{
    return store_run(SQL("UPDATE sandboxes SET arriving_from = NULL, left_node_id = NULL"
                         " WHERE id = $1",
                         SQL_TEXT(sandbox_id)),
                     error);
}

bool placement_forget_left(const char *sandbox_id, GError **error)
{
    return store_run(
        SQL("UPDATE sandboxes SET left_node_id = NULL WHERE id = $1", SQL_TEXT(sandbox_id)), error);
}
