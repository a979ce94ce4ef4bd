/* SHA-256, as lower-case hex. */
#pragma once

#include "base/error.h"

char *digest_bytes(const void *data, size_t size);
char *digest_file(const char *path, GError **error);
/* True for 64 lower-case hex digits. */
bool digest_is_valid(const char *text);
