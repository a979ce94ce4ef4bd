/* A bundle is a program with all the files that it needs, kept in the pool under the digest of
 * them. It is all that a jail holds, and it lets a snapshot outlive an upgrade of the host. */
#pragma once

#include "base/embedded.h"
#include "base/error.h"

/* The programs that `space` carries inside itself, so that one file is the whole product. */
extern const EmbeddedFile embedded_agent[];
extern const EmbeddedFile embedded_gateway[];
extern const EmbeddedFile embedded_editor[];
extern const EmbeddedFile embedded_share[];
extern const EmbeddedFile embedded_qemu_preload[];

/* Where a jail sees its bundle: the program is "program", libraries are in "lib". */
#define BUNDLE_MOUNT "/bundle"

typedef struct {
    const char *name; /* within the bundle; NULL ends a list */
    const char *path;
    const EmbeddedFile *embedded; /* in place of `path` */
} BundleFile;

/* Adds the libraries that the programs among `files` need. Returns the digest. */
char *bundle_make(const BundleFile *files, GError **error);
/* True if this process has made it. Ask only while no bundle is being made. */
bool bundle_is_current(const char *digest);
/* Starts an argv with what runs the bundle's program inside a jail. */
void bundle_add_command(const char *digest, GStrvBuilder *argv);
