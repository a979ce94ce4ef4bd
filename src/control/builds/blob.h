/* The files that builds start from: layers, contexts and single files. They pass through to a
 * worker unread. A blob's name is its digest, which is then checked, or a front end's own key. */
#pragma once

#include "control/builds/cache.h"

typedef struct BlobSink BlobSink;
bool blob_write(BlobSink *sink, const void *data, size_t size, GError **error);
/* Passes all the bytes to blob_write. */
typedef bool (*BlobSource)(BlobSink *sink, void *data, GError **error);

/* Both return a file of the cache. One that is not there is ERROR_NOT_FOUND. */
json_t *blob_store(const CacheUser *user, const char *name, BlobSource source, void *data,
                   GError **error);
json_t *blob_find(const CacheUser *user, const char *name, GError **error);
/* As blob_store, for a file that nobody can find, and that the caller is to discard. */
json_t *blob_store_passing(const CacheUser *user, const char *name, BlobSource source, void *data,
                           GError **error);
/* A small one, as JSON. */
json_t *blob_read_document(const CacheUser *user, const char *name, GError **error);
