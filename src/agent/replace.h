/* The agent's additions to an image's files, in directories that the image may lack. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Makes the directories above `path`, and remembers those that were not there. */
bool replace_make_parents(const char *path);
/* Removes those of them that are empty. */
void replace_remove_parents(void);

/* Makes the parents, and puts the whole file in place at once, readable by all. */
bool replace_file(const char *path, const void *data, size_t size);
bool replace_file_with_mode(const char *path, const void *data, size_t size, mode_t mode);

/* Appends lines to a text file, unless it has them. A file that the image lacks is fine. */
bool replace_add_text(const char *path, const char *lines);
/* Takes them out again. `path` may be a link. */
void replace_remove_text(const char *path, const char *lines);
