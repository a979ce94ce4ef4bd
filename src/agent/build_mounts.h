/* The mounts of a build's RUN. They last until the guest shuts down, and leave nothing on its disk.
 */
#pragma once

#include "agent/connection.h"

void serve_build_mount(Connection *connection, Frame *request);
/* Unmounts them, and removes the mount points that were made for them. */
void build_mounts_undo(void);
