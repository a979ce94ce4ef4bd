/* Files in directories that the image may lack. One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Makes the directories above `path`, and remembers those that were not there. */
bool replace_make_parents(const char *path);
/* Removes those of them that are empty. */
void replace_remove_parents(void);

/* Makes the parents, and puts the whole file in place at once, readable by all. */
bool replace_file(const char *path, const void *data, size_t size);
