/* URL paths, as servers may read them, and the patterns that rules match them with.
 *
 * Servers differ over escaped slashes, double escapes, backslashes, `;` parameters, `//` and `.`.
 * The gateway sends a path on unchanged, so a request is judged once for each reading. No reading
 * is attempted of a path with `..` in any spelling, a control character, `#` or a bad escape. */
#pragma once

#include "base/error.h"

#define PATH_PATTERN_MAX_SIZE 1024
#define PATH_MAX_READINGS 48

typedef struct {
    char *text;             /* decoded; NULL if the path is unclear, and so could be any */
    bool splits_at_escapes; /* it takes %2f for a slash */
} PathReading;

typedef struct {
    size_t count; /* at least 1 */
    PathReading items[PATH_MAX_READINGS];
} PathReadings;

/* The query of `target` is ignored. */
void path_readings_init(PathReadings *readings, const char *target);
void path_readings_clear(PathReadings *readings);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PathReadings, path_readings_clear)

/* How a rule treats doubt. */
typedef enum {
    MATCH_SURELY,   /* for a rule that grants */
    MATCH_POSSIBLY, /* for one that forbids: any case, any last slash, and an unclear path */
} MatchMode;

/* `*` stands for any part of one segment, and a segment `**` for any number of segments. */
typedef struct PathPattern PathPattern;

PathPattern *path_pattern_new(const char *text, GError **error);
void path_pattern_free(PathPattern *pattern);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PathPattern, path_pattern_free)
const char *path_pattern_text(const PathPattern *pattern);

bool path_pattern_matches(const PathPattern *pattern, const PathReading *path, MatchMode mode);
/* True only if `outer` matches all that `inner` does. */
bool path_pattern_covers(const PathPattern *outer, const PathPattern *inner);

/* The text of a pattern for `path` and all below it. */
char *path_pattern_below(const char *path);
/* The text of the narrowest pattern that matches every reading of a path that is not unclear. */
char *path_pattern_for(const char *path);
