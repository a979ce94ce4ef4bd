#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Changes an st_mode as chmod does with a symbolic mode, such as u=rwX,go-w, and no umask. False if
 * `text` is no such mode. */
bool file_mode_apply(const char *text, mode_t *mode);
