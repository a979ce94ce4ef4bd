/* A store in a temporary folder, or in the database of SPACE_TEST_DATABASE, as the state of a group
 * of tests. */
#pragma once

#include "base/file.h"
#include "store/replica.h"
#include "store/store.h"

static inline int scratch_open(void **state)
{
    char *folder = g_dir_make_tmp("space-XXXXXX", NULL);
    g_autofree char *path = path_join(folder, "space.db");
    *state = folder;
    const char *url = g_getenv("SPACE_TEST_DATABASE");
    return (url ? store_open_postgres(url, NULL) : store_open_sqlite(path, NULL)) &&
                   replica_join(NULL)
               ? 0
               : -1;
}

static inline int scratch_remove(void **state)
{
    g_autofree char *folder = *state;
    return tree_remove(folder, NULL) ? 0 : -1;
}
