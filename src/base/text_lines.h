#pragma once

#include "base/json.h"

/* The lines of a text file as people save it: UTF-8 with or without a byte-order mark, or UTF-16
 * with one, and with any kind of line ending. Anything else is an error that names the line. */
char **text_lines(const char *data, size_t size, GError **error);

/* The JSON object in such a file, of at most 1 MiB. An error names the file. */
json_t *text_file_read_object(const char *path, GError **error);
