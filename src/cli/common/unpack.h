/* Unpacks what a guest has sent, trusting none of it.
 *
 * The user's arguments alone decide where the first member goes. All others go inside that one, and
 * no link is followed on the way, whether it is new or was there. Only regular files, directories
 * and symbolic links are made, with no set-id bit, and within the umask. */
#pragma once

#include "base/tar.h"
#include "cli/common/copy.h"

bool unpack_copy(Copy *copy, TarReader *reader, GError **error);
