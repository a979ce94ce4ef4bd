/* Our own connection to a volume's file server, which speaks wire/share.h. Guests write the volume,
 * so nothing in a reply is trusted. A refusal has the detail errno=<name>. */
#pragma once

#include "control/volume/volume.h"
#include "wire/share.h"

typedef struct VolumeConnection VolumeConnection;

VolumeConnection *volume_connection_open(const Volume *volume, bool is_read_only, GError **error);
void volume_connection_close(VolumeConnection *connection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(VolumeConnection, volume_connection_close)

/* A clean, absolute path as a target. `node` is 0 unless the file is open, or is to be. */
ShareTarget volume_target(const char *path, uint64_t node);
/* Begins a request, and returns the writer for the fields after its target. */
FrameWriter *volume_begin(VolumeConnection *connection, uint32_t type, const char *path,
                          uint64_t node);
/* Sends it. `path` is for the message. `ret` may be NULL, and is good until the next request. */
bool volume_finish(VolumeConnection *connection, const char *path, Frame *ret, GError **error);
/* Call it after reading a reply's fields. */
bool volume_check_reply(const Frame *reply, GError **error);

/* The error for an errno about `path`. Returns false. */
bool volume_fail(int number, const char *path, GError **error);
bool volume_error_is(const GError *error, int number);
