/* Turns the native API's tar of a guest's path into Docker's.
 *
 * Docker's clients trust the archive, since dockerd makes it, but here a guest chooses what is in
 * it. So a file comes as one member, under the name that was asked for. A directory's members all
 * lie under its name, and none lies at or under an earlier link. */
#pragma once

#include "base/tar.h"

typedef struct {
    const char *name; /* of the top */
    bool is_directory;
    bool (*write)(const void *bytes, size_t size, void *data);
    void *data;
} Repacking;

/* A TarConsumer whose data is a Repacking. After a failure, what it has written has no end. */
bool repack(TarSource source, void *source_data, void *repacking, GError **error);
