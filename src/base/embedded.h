/* Files that the build puts into the program, with embed.py. */
#pragma once

#include <stddef.h>

typedef struct {
    const char *name; /* without its folder; NULL ends a table */
    const char *data; /* with a NUL after it */
    size_t size;
} EmbeddedFile;
