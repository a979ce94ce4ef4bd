/* Images in a file: oci-archive:FILE[:NAME] and docker-archive:FILE[:NAME]. The file is read here,
 * and the server gets its layers as blobs. */
#pragma once

#include "client/client.h"

/* The FILE of such a reference; NULL for any other. */
char *image_archive_path(const char *reference);
/* Returns the recipe's origin. */
json_t *image_archive_upload(Client *client, const char *reference, GError **error);

/* `names` is an array of strings, or NULL. */
typedef bool (*ImageTaker)(json_t *origin, const json_t *names, void *data, GError **error);
/* For every image in what `docker save` wrote. */
bool image_archive_upload_each(Client *client, const char *path, ImageTaker take, void *data,
                               GError **error);
