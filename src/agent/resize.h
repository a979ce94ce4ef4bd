/* A guest boots with the least of its hardware online, and is told how much of the rest to use. */
#pragma once

#include "wire/link.h"

/* Serves LINK_KIND_RESIZE. Memory that cannot all be given up stays as it was. */
bool resize_guest(const LinkSize *size);
