#pragma once

#include <glib.h>
#include <string.h>

static inline int text_tree_compare(const void *one, const void *other, G_GNUC_UNUSED void *data)
{
    return strcmp(one, other);
}

/* A table that owns its keys, which are strings that a peer may choose. */
static inline GTree *text_tree_new(GDestroyNotify free_value)
{
    return g_tree_new_full(text_tree_compare, NULL, g_free, free_value);
}
