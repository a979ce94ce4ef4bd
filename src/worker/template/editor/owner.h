#pragma once

#include "worker/template/editor/node.h"

/* `user` or `user:group`, by number or by a name in the filesystem's /etc/passwd and /etc/group.
 * With no group, a name brings its own, and a number stands for both. */
Owner owner_find(Disk *disk, const char *text);
