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
/* The new file takes the place of any that had the key. With no key, no build can find it. */
json_t *cache_make(const CacheUser *user, const char *key, CacheMaker make, void *data,
                   GError **error);
/* Removes, now, a file that had no key. If that fails, the file goes when the cache is trimmed. */
void cache_discard(const CacheUser *user, const json_t *file);
/* Drops from the cache what the node has lost. */
bool cache_verify(const CacheUser *user, GError **error);

/* A file goes from making to ready to unused, and is then removed unless something needs it. */
bool cache_unpin_all(const char *build_id, GError **error);
/* For the image of a release that has been deleted. Another release may still have it. */
bool cache_drop_unreleased(const char *id, GError **error);
/* Drops what an earlier process did not finish. */
bool cache_drop_half_made(GError **error);
/* Drops what is too old, or past the size that the settings allow. */
bool cache_trim(GError **error);
/* Drops what is too old though a release has it. Its file stays, but the node may now evict it. */
bool cache_drop_released(const char *node_id, GError **error);
/* For one organization, or all for NULL. Adds the files' size to *ret_bytes. */
bool cache_remove_unused(const char *organization_id, int64_t *ret_bytes, GError **error);
/* Now empties an organization's build cache, except for what a release or a build is using. */
bool cache_prune(const char *organization_id, int64_t *ret_bytes, GError **error);
