/* The store's record of the images and blobs that builds leave on workers. A file is a row of
 * {id, size_bytes, facts_json}. Its row comes first and goes last, so no crash leaks a file.
 * Organizations share nothing, so none can learn or spoil what another has built. */
#pragma once

#include "base/json.h"

typedef struct {
    const char *organization_id, *node_id;
    const char *build_id; /* what it finds or makes is kept until it ends; may be NULL */
} CacheUser;

/* A key for whatever depends on just `inputs`, which it takes. */
char *cache_key(json_t *inputs);
/* The file, or an empty object. */
json_t *cache_find(const CacheUser *user, const char *key, GError **error);
/* Keeps an image that a release has, even if that is deleted meanwhile. */
bool cache_pin(const CacheUser *user, const char *id, GError **error);

/* Makes the worker's file `id`, and returns facts about it, `size_bytes` among them. */
typedef json_t *(*CacheMaker)(const char *id, void *data, GError **error);
/* The new file takes the place of any that had the key. */
json_t *cache_make(const CacheUser *user, const char *key, CacheMaker make, void *data,
                   GError **error);
/* Drops from the cache what the node has lost. */
bool cache_verify(const CacheUser *user, GError **error);
