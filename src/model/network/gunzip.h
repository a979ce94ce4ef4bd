/* Unpacks a request's body, or its start, so that a rule can read it. */
#pragma once

#include "base/error.h"

/* Up to `max_size` bytes of what `start` holds, or NULL if it is damaged. *ret_is_all says that
 * `start` is one whole gzip stream and no more, and that all of it fitted. */
GString *gunzip_start(const char *start, size_t size, size_t max_size, bool *ret_is_all);
