/* Random values: ids, tokens and their text forms. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* From the kernel's generator. Ends the process if there is none. */
void random_bytes(void *buffer, size_t size);
/* `size` random bytes as lower-case hex. */
char *random_hex(size_t size);

char *hex_encode(const void *data, size_t size);
/* False unless `text` is exactly `size` bytes of lower-case hex. */
bool hex_decode(const char *text, void *ret_data, size_t size);

/* `prefix` and a hyphenated UUIDv7. Ids of one process sort in the order they were made. */
char *id_new(const char *prefix);
/* True for `prefix` and a lower-case hyphenated UUID; false for NULL. */
bool id_is_valid(const char *id, const char *prefix);
