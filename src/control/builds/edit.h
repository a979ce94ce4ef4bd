/* A build's calls of the disk editor. rpc/image_methods.h has the requests. */
#pragma once

#include "control/builds/builder.h"
#include "rpc/file_calls.h"

typedef struct {
    const json_t *request;
    const char *source; /* may be NULL */
    const json_t *base; /* a file of the cache; or NULL, and: */
    BlankDisk blank;
    const json_t *baseline; /* the file to which the result adds its size, if not `base` */
} Edit;

/* Returns the editor's reply, which a hostile image may have chosen. `image` is the name for the
 * result, or NULL for a request that only reads. */
json_t *edit_run(Builder *builder, const Edit *edit, const char *image, GError **error);
/* The facts that the cache keeps of an image, from that reply. */
json_t *edit_facts(const json_t *reply, const json_t *base);

/* Puts the result in the cache, as cache_make does. */
json_t *edit_into_cache(Builder *builder, const char *key, const Edit *edit, GError **error);
/* Replaces *disk with its edited copy, from the cache if it is there. Takes `request`. */
bool edit_disk(Builder *builder, json_t **disk, json_t *request, const char *source,
               GError **error);
/* A file of the cache with nothing in it. */
json_t *edit_blank_disk(Builder *builder, int64_t size_mib, GError **error);
