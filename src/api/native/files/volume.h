/* What E2B's routes for a volume's files share with the native ones. */
#pragma once

#include "api/call.h"
#include "control/volume/files.h"

/* Responds with a regular file's bytes. */
bool api_send_volume_file(ApiCall *call, VolumeConnection *volume, const char *path,
                          GError **error);
/* Reads the optional members of those names. */
bool api_read_volume_attributes(const json_t *object, const char *mode_key, const char *uid_key,
                                const char *gid_key, VolumeAttributes *ret, GError **error);
