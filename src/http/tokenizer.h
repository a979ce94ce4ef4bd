/* The adapter to the tokenizer library. Private to src/http. */
#pragma once

#include "http/head.h"

/* Sets the status, version, target and headers of `head` from a whole head. A request's method
 * has been taken off `data` already, since the libraries know only a fixed list. */
bool http_tokenize(HttpHead *head, const char *data, size_t size, GError **error);

/* Adds a header whose strings the head already owns. */
void http_header_append_owned(HttpHead *head, const char *name, const char *value);
