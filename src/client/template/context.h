#pragma once

#include "client/client.h"

/* Uploads the folder as a tar archive, less what the ignore file names, and returns the digest.
 * That file is <dockerfile>.dockerignore, or else .dockerignore in the folder. */
char *context_upload(Client *client, const char *folder, const char *dockerfile, GError **error);
