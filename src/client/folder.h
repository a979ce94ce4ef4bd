/* Serves a directory of this machine to a sandbox, with this process's rights. It follows the
 * sandbox through suspends, moves and restarts of the server. */
#pragma once

#include "client/client.h"

typedef struct {
    char *directory; /* here */
    char *path;      /* in the sandbox */
    bool is_read_only;
    /* With the same name as an earlier one at that path, it carries on where that left off, and the
     * guest's open files stay good. NULL stands for a new name. */
    const char *name;
} FolderSpec;

typedef struct Folder Folder;

/* Returns once it is mounted; threads of its own then serve it. */
Folder *folder_start(const Client *client, const char *sandbox_id, const FolderSpec *spec,
                     GError **error);
/* Readable once it has ended by itself, as when the sandbox is deleted. */
int folder_ended_fd(const Folder *folder);
/* Stops serving and frees it. From then on, calls on the mount fail. If it had ended by itself,
 * this returns false and says why. */
bool folder_finish(Folder *folder, GError **error);

/* Raises this process's limit on descriptors as far as it can. folder_start calls it, since each
 * file that the guest has open takes one here. */
void folder_allow_many_descriptors(void);
