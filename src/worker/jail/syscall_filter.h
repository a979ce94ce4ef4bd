/* The seccomp filter of every jail. It is a deny list, because the VMMs' builds differ in the
 * calls that they make; each VMM adds a narrower filter of its own. */
#pragma once

#include "base/error.h"

#include <linux/filter.h>

/* Compiled once and kept. The only sockets that it lets a process make are Unix ones. */
const struct sock_fprog *syscall_filter(bool owns_files, GError **error);
