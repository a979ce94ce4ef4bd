/* Keeps what the kernel has cached true, as others change the files. */
#pragma once

#include "agent/mount/mount.h"

void cache_take_notice(Mount *mount, Node *directory, ShareChange change, const char *text);
/* After a time without notices: asks the server about each name that the kernel trusts. Making it
 * forget them all would be simpler, but that unhooks working directories and mounts below them. */
void cache_revalidate(Mount *mount, bool is_new_connection);
/* The server is gone, so nothing may be answered from memory. */
void cache_distrust(Mount *mount);
/* Between two requests: revalidates if notices were lost, and bounds the absent names. */
void cache_tidy(Mount *mount);
