/* Tar archives, plain or compressed with gzip, zstd, xz or bzip2. */
#pragma once

#include "worker/template/editor/node.h"

#include <archive.h>

typedef struct {
    Disk *disk;
    const char *destination; /* a folder; made if need be */
    bool is_layer;           /* names that start with ".wh." remove what lower layers made */
    const Owner *owner;      /* in place of the archive's; may be NULL */
} Unpacking;

/* To be opened by the caller. */
struct archive *unpack_new_reader(void);
/* Takes `reader`. */
void unpack(struct archive *reader, const Unpacking *unpacking);
