/* A selector picks sandboxes by their labels, which are their metadata. It is an object of one or
 * more labels, all of which a sandbox must have. Values are compared as text, so 42 equals "42". */
#pragma once

#include "base/json.h"

/* KEY=VALUE[,KEY=VALUE...], where a backslash makes the next character plain. */
json_t *selector_parse(const char *text, GError **error);
char *selector_format(const json_t *selector);
/* Refuses one that is empty, or that no metadata could match. */
bool selector_check(const json_t *selector, GError **error);
bool selector_matches(const json_t *selector, const json_t *metadata);

/* A word that the JSON of all matching labels has, for a quick first look; or "". */
const char *selector_plain_word(const json_t *selector);
