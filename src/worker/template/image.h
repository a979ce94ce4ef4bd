/* A root filesystem: pool/images/<hex>/disk, an ext4 image named "sha256:<hex>".
 * It is made small, and the agent grows it to a sandbox's disk size at boot. */
#pragma once

#include "worker/snapshot/storage.h"

/* Makes an ext4 image at `path` that holds the files under `tree`, with little to spare. */
bool image_format(const char *tree, const char *path, bool is_writable, GError **error);
/* An empty one, and the size of one that can take `count` files of so many bytes. */
bool image_format_blank(const char *path, int64_t size, GError **error);
int64_t image_size_for(int64_t bytes, int64_t count);
/* Publishes the file "disk" in `draft`. Returns the image's name. */
char *image_publish(const Draft *draft, GError **error);
/* The path of its disk; ERROR_NOT_FOUND if there is no such image. */
char *image_disk(const char *image, GError **error);
/* Makes `path` a copy of its disk, extended to `disk_mib`. */
bool image_clone_disk(const char *image, int64_t disk_mib, const char *path, GError **error);
