#pragma once

#include "base/error.h"

/* The lines of a text file as people save it: UTF-8 with or without a byte-order mark, or UTF-16
 * with one, and with any kind of line ending. Anything else is an error that names the line. */
char **text_lines(const char *data, size_t size, GError **error);
