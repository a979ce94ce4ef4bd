/* A client's own folder, mounted in a sandbox. The client is the file server, and the daemon only
 * carries its bytes: it opens no path that a client names. */
#pragma once

#include "control/guest/guest.h"

typedef struct {
    const char *path;
    /* The client's name for this mount. With the same one, it takes the mount up again. */
    const char *source;
    bool is_read_only;
    bool wakes;
} FolderRequest;

/* On its guest_stream come the requests of wire/share.h. It does not keep the sandbox awake. */
Guest *folder_mount(const Sandbox *sandbox, const FolderRequest *request, GError **error);
