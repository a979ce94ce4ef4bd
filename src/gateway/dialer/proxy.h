/* The operator's upstream HTTP proxy. Every connection goes through it as a CONNECT tunnel. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

/* A socket with the tunnel open, or -1. `host` is a name or an address. */
int proxy_connect(const char *host, int port, Deadline deadline, GError **error);
