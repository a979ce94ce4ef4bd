/* The worker's storage of volumes: pool/volumes, or --volume-dir.
 *
 *   storage-id          tells it from other storages, so that workers know when they share one
 *   <id>/volume.json    the format and the size
 *   <id>/ledger         see share/ledger.h
 *   <id>/data/          the files, with the owners and modes that guests gave them
 *   <id>.draft/         while it is made
 *   trash/              while it is removed
 *
 * All below data/ is a guest's. The worker opens a subpath there, one name at a time and through no
 * link, and leaves all else to jailed programs and to rm. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Not for `space init`, whose result may be copied to many hosts. */
bool volume_storage_open(const char *node_id, GError **error);
const char *volume_storage_id(void);

typedef struct {
    int root_fd; /* a mount of its own, attached nowhere */
    int ledger_fd;
    int64_t limit; /* bytes */
} OpenVolume;
#define OPEN_VOLUME_INIT {-1, -1}
void open_volume_done(OpenVolume *volume);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(OpenVolume, open_volume_done)

/* `subpath` may be NULL. It is made if it is missing, unless the volume `is_read_only`. */
bool volume_open(const char *id, const char *subpath, bool is_read_only, OpenVolume *ret,
                 GError **error);
bool volume_exists(const char *id);

/* Makes an empty volume in place of any earlier draft, and opens it. */
bool volume_draft(const char *id, int64_t size_mib, OpenVolume *ret, GError **error);
bool volume_publish(const char *id, GError **error);
/* Of the volume or its draft. The files go in the background. */
bool volume_discard(const char *id, GError **error);
