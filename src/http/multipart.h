/* Reading a multipart/form-data body as a stream, in constant memory. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

#define MULTIPART_HEAD_MAX 16384

/* Gives at least one byte; 0 at the end; -1 on failure. */
typedef ssize_t (*MultipartSource)(void *buffer, size_t size, void *data, GError **error);

typedef struct Multipart Multipart;

/* `content_type` is the header's value, with its boundary. A malformed body is ERROR_INVALID. */
Multipart *multipart_new(const char *content_type, MultipartSource source, void *data,
                         GError **error);
void multipart_free(Multipart *multipart);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Multipart, multipart_free)

/* Good until the next part. Neither need be UTF-8. */
typedef struct {
    const char *name;     /* NULL after the last part */
    const char *filename; /* may be NULL */
} MultipartPart;

/* Skips what is left of the part before. */
bool multipart_next(Multipart *multipart, MultipartPart *ret, GError **error);
/* The part's content, as a MultipartSource whose data is the Multipart. */
ssize_t multipart_read(void *buffer, size_t size, void *data, GError **error);
