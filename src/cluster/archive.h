/* Sparse files in the bucket. An archive is two objects:
 *
 *   <id>.index  its files, as lists of 64 KiB chunks: each one's SHA-256, and the pack that has it
 *   <id>.pack   the chunks that neither its parents nor its own earlier files have, each sealed
 *
 * Chunks of zeros are left out. An archive needs the packs of its parents and of theirs. */
#pragma once

#include "cluster/bucket.h"

/* Gives the descriptor of the file {file, mode}, or -1. */
typedef int (*ArchiveOpener)(json_t *file, void *data, GError **error);

/* `files` is [{file, mode}] and `parents` [id]. Returns the size of its pack, or -1. */
int64_t archive_write(Bucket *bucket, const char *id, const json_t *parents, const json_t *files,
                      ArchiveOpener open_file, void *data, GError **error);
/* Makes each file equal to the archive's. Chunks that it has already are not fetched. */
bool archive_read(Bucket *bucket, const char *id, ArchiveOpener open_file, void *data,
                  GError **error);
bool archive_delete(Bucket *bucket, const char *id, GError **error);
