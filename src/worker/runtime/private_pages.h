#pragma once

#include "worker/jail/jail.h"
#include "worker/snapshot/memory.h"

/* Hands on each page that the jailed process has written in its private mapping of the file at
 * `slot`. With `takes_all`, hands on the others too. The process must not be changing them. */
bool private_pages_copy(const Jail *jail, const char *slot, bool takes_all, MemoryWriter *memory,
                        GError **error);
