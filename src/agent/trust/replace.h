#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Makes the parents, and puts the whole file in place at once, readable by all. */
bool replace_file(const char *path, const void *data, size_t size);
