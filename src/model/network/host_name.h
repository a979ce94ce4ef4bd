/* Host names. Everything that compares names takes them in the one spelling made here. */
#pragma once

#include "base/error.h"

#define HOST_NAME_MAX_LENGTH 253

/* Lower-case ASCII (punycode), with no trailing dot. ERROR_INVALID unless it has two or more
 * labels of letters, digits, `-` and `_`, and could not be read as an address. */
char *host_name_normalize(const char *text, size_t size, GError **error);
/* The same for a name or a wildcard, "*." and a name. */
char *host_pattern_normalize(const char *text, GError **error);
/* The same for the name of a peer on a network, which is one label; or NULL. So no name is both. */
char *peer_name_normalize(const char *text, size_t size);

bool host_pattern_is_wildcard(const char *pattern);
/* A wildcard matches at any depth below its name, and not the name itself. If `name` is a
 * wildcard too, this says whether `pattern` matches all that it does. */
bool host_pattern_matches(const char *pattern, const char *name);
