/* A checksum for each 64 KiB chunk of a snapshot's file, kept beside it in "<file>.sums": pairs of
 * 64-bit little-endian words, the chunk's index and its XXH3. Chunks of zeros are left out. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Reads only the chunks that the file does not share with `parent_path`, which may be NULL. Adds
 * their size to *new_bytes. */
bool checksums_write(const char *path, const char *parent_path, int64_t *new_bytes, GError **error);
/* Reads the whole file. A difference is ERROR_PRECONDITION. */
bool checksums_verify(const char *path, GError **error);
