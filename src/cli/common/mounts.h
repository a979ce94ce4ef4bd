/* -v and the arguments of `space mount`: SOURCE:PATH[:ro]. A source that starts with "." or "/" is
 * a folder of this machine. */
#pragma once

#include "client/folder.h"

extern const GOptionEntry mount_options[];

/* Checks each -v. Only a verb that stays to serve them `takes_folders`. */
bool mounts_check(bool takes_folders, GError **error);

/* Of Folder. Freeing it stops them. */
typedef GPtrArray Folders;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Folders, g_ptr_array_unref)
/* Serves the folders among the -v options. */
Folders *mounts_serve_options(const Client *client, const char *sandbox_id, GError **error);
/* Serves each of `texts`, whose sources are all folders. */
Folders *mounts_serve(const Client *client, const char *sandbox_id, char **texts, GError **error);
