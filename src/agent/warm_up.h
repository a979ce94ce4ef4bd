#pragma once

#include <stdbool.h>

/* Runs a command that does nothing, so that the next one finds its code translated and its pages
 * mapped. An image with no shell is no failure. */
bool warm_up(void);
