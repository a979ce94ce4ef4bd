/* Overwrites secrets with as many `*` in what an upstream sends back. */
#pragma once

#include "base/error.h"

typedef struct Mask Mask;

Mask *mask_new(void);
/* Wipes the secrets. */
void mask_free(Mask *mask);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mask, mask_free)
/* Adds it as it is, and as JSON, a URL and Base64 would write it. */
void mask_add(Mask *mask, const char *secret);
/* Of the spellings that it looks for: how many, and the length of the longest. */
size_t mask_count(const Mask *mask);
size_t mask_longest(const Mask *mask);

/* For bytes that stand alone. */
void mask_apply(const Mask *mask, char *bytes, size_t size);

/* Masks one stream of bytes, or of frames. It borrows the mask, to which secrets may be added. */
typedef struct MaskStream MaskStream;

MaskStream *mask_stream_new(const Mask *mask);
void mask_stream_free(MaskStream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MaskStream, mask_stream_free)
/* Appends to `out` all that cannot be the start of a secret. A size of 0 appends the rest. */
void mask_feed(MaskStream *stream, const char *bytes, size_t size, GString *out);
/* The same for the frames from a WebSocket server, where a secret may span fragments. */
bool mask_feed_frames(MaskStream *stream, const char *bytes, size_t size, GString *out,
                      GError **error);
