/* The SSH server. It runs here, and not in the guest: so it needs nothing of the image, a guest
 * holds no key that a fork would copy, and never speaks the protocol to the user's client. */
#pragma once

#include "api/call.h"

/* Serves one connection, whose caller the router has let in, to its end. Takes `fd`. */
bool ssh_server_run(const ApiCall *call, const char *sandbox_id, int fd, GError **error);
