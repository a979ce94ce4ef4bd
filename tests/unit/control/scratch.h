/* A store in a temporary folder, as the state of a group of tests. */
#pragma once

#include "base/file.h"
#include "store/store.h"

static inline int scratch_open(void **state)
{
    char *folder = g_dir_make_tmp("space-XXXXXX", NULL);
    g_autofree char *path = path_join(folder, "space.db");
    *state = folder;
    return store_open_sqlite(path, NULL) ? 0 : -1;
}

static inline int scratch_remove(void **state)
{
    g_autofree char *folder = *state;
    return tree_remove(folder, NULL) ? 0 : -1;
}
