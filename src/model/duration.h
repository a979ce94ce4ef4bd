/* Durations as the API writes them: one positive decimal number and one of s, m, h or d. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

#define DURATION_MAX (HOURS(24) * 365 * 1000)

/* Microseconds, rounded up to what duration_format can write, and at most DURATION_MAX. */
bool duration_parse(const char *text, int64_t *ret, GError **error);
/* As the json_read_ functions: an absent or null member leaves *ret alone, unless required. */
bool duration_read(const json_t *object, const char *key, JsonNeed need, int64_t *ret,
                   GError **error);
/* In seconds, such as "90s" or "0.25s"; past 31 years, in whole hours. */
char *duration_format(int64_t duration);
