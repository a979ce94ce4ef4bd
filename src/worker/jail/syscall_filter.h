/* The seccomp filter of every jail. It is a deny list, because the VMMs' builds differ in the
 * calls that they make; each VMM adds a narrower filter of its own. */
#pragma once

#include "base/error.h"

#include <linux/filter.h>

/* Compiled once and kept. Unix sockets are always allowed; IPv4 ones on request. */
const struct sock_fprog *syscall_filter(bool allows_ip_sockets, GError **error);
