/* The parameters of the worker's methods on files. cluster_methods.h and image_methods.h say which
 * members each one uses. */
#pragma once

#include "base/codec.h"

typedef struct {
    const char *name, *archive_id;
    json_t *parents; /* ids of archives */
    const char *image;
} ArchiveCall;

/* An empty filesystem of that size, or less if so many files need less. */
typedef struct {
    int64_t size_mib;
    int64_t file_bytes, file_count; /* both 0 if not known */
} BlankDisk;

/* Images and blobs are named "sha256:" and 64 hex digits. */
typedef struct {
    const char *image, *blob;
    const char *name; /* of either */
    const char *sandbox_id;
    int64_t max_size;
    bool is_passing;
    const char *request, *source, *base;
    BlankDisk blank;
} ImageCall;

extern const Codec archive_call_codec, blank_disk_codec, image_call_codec;
