/* The jailed programs that touch a volume's files. Each has nothing but what it was opened with. */
#pragma once

#include "base/clock.h"
#include "worker/jail/jail.h"
#include "worker/volume/directory.h"

/* Makes the bundles that they run from. */
bool volume_servers_prepare(GError **error);

typedef struct {
    const char *name; /* of its jail */
    const char *volume_id, *subpath;
    bool is_read_only;
    int connection;
    /* The sandbox's, if the connection is to its agent, which is then to get a REQUEST_MOUNT. Else
     * -1. */
    int network_fd;
} VolumeServerSpec;

/* One that has been started, and has yet to say that it serves. */
typedef struct {
    Jail *jail;
    int report_fd;
} NewVolumeServer;
#define NEW_VOLUME_SERVER_INIT {NULL, -1}
void new_volume_server_done(NewVolumeServer *server);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(NewVolumeServer, new_volume_server_done)

/* It serves that one connection, and ends with it. */
bool volume_server_start(const VolumeServerSpec *spec, NewVolumeServer *ret, GError **error);
/* Returns its jail. */
Jail *volume_server_await(NewVolumeServer *server, Deadline deadline, GError **error);
/* After so many tries of those two have failed: whether the server may just have been killed as it
 * started, and deserves another. If so, this clears the error, which must be set. */
bool volume_server_may_retry(int tries, GError **error);

/* Copies all files, by reflink where that works. Writers to `from` wait meanwhile. */
bool volume_copy(const OpenVolume *from, const OpenVolume *to, GError **error);
