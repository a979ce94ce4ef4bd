/* The host's resolver. A name that does not exist is ERROR_NOT_FOUND. */
#pragma once

#include "base/error.h"
#include "model/network/address.h"

#include <sys/socket.h>

/* An array of Address; empty if the name has none in this family. */
GArray *resolver_find(const char *name, int family, GError **error);
/* The reply to a query of our own making, in Base64; "" if there are no such records. */
char *resolver_query(const char *name, int type, GError **error);
