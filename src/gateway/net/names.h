/* The synthetic addresses of allowed names, and of peers. The table is a file, a header and then a
 * name on each line, so that snapshots can carry it. A name's place in it gives its address, so
 * none is reused.
 */
#pragma once

#include "base/error.h"
#include "model/network/address.h"

#define NAMES_MAX_COUNT 16384

/* Takes `fd`. Only the first file counts: after that, the gateway knows best. */
bool names_load(int fd, GError **error);
/* Gives the name an address if it has none. ERROR_QUOTA if the table is full. */
bool names_assign(const char *name, Address *ret_address, GError **error);

bool names_is_synthetic(const Address *address);
/* NULL if the address has not been given out. The name lives as long as the process. */
const char *names_find(const Address *address);
