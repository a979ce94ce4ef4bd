/* A nameless temporary file that holds blobs until their digests are known and they are sent. */
#pragma once

#include "client/client.h"

typedef struct {
    int64_t offset, size;
    char digest[72];
} SpooledBlob;

typedef struct {
    int fd;
    int64_t size, blob_start;
    GChecksum *sum;
} Spool;

Spool *spool_new(GError **error);
void spool_free(Spool *spool);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Spool, spool_free)

bool spool_write(Spool *spool, const void *data, size_t size, GError **error);
/* All that has been written since the last call. */
SpooledBlob spool_end_blob(Spool *spool);
typedef struct {
    const Spool *spool;
    SpooledBlob rest;
} SpoolCursor;
/* Returns a count, 0 at the blob's end, or -1. `data` is a SpoolCursor. */
ssize_t spool_read(void *buffer, size_t size, void *data, GError **error);
json_t *spool_read_json(const Spool *spool, const SpooledBlob *blob, GError **error);
/* Unless the server has it already. */
bool spool_upload(const Spool *spool, const SpooledBlob *blob, Client *client, GError **error);
