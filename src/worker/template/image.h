/* A root filesystem: pool/images/<hex>/disk, an ext4 image named "sha256:<hex>".
 * Most are made small, and the agent grows them to a sandbox's disk size at boot. One that shares
 * its layers with others is as large as its build's disk, and mostly holes. */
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
/* Makes `path` a copy of its disk, extended to `disk_mib`. For a smaller size, that is a new
 * filesystem with the same files, which takes as long as they are large. */
bool image_clone_disk(const char *image, int64_t disk_mib, const char *path, GError **error);
