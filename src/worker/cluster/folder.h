/* Moving a folder of the pool to and from the bucket. The link does the work, on descriptors. */
#pragma once

#include "base/json.h"
#include "worker/storage.h"

void folder_use_link(const char *socket_path);
/* `params` has archive_id and parents. Returns archive.put's result. */
json_t *folder_pack(const char *folder, const json_t *params, GError **error);
/* If `image` is here, only the parts of the file `disk` that differ from it are fetched. */
bool folder_unpack(const char *archive_id, const char *image, const Draft *draft, GError **error);
