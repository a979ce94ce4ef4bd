/* -v and the arguments of `space mount`: SOURCE:PATH[:ro]. A source that starts with "." or "/" is
 * a folder of this machine, and any other is VOLUME or VOLUME/SUBPATH. */
#pragma once

#include "client/folder.h"

extern const GOptionEntry mount_options[];

/* Checks each -v. Only a verb that stays to serve them `takes_folders`. */
bool mounts_check(bool takes_folders, GError **error);
/* Adds the volumes among them to the body of a create. */
bool mounts_add_volumes(json_t *request, GError **error);

/* Of Folder. Freeing it stops them. */
typedef GPtrArray Folders;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Folders, g_ptr_array_unref)
/* Serves the folders among the -v options. */
Folders *mounts_serve_options(const Client *client, const char *sandbox_id, GError **error);
/* Serves each of `texts`, whose sources are all folders. */
Folders *mounts_serve(const Client *client, const char *sandbox_id, char **texts, GError **error);
