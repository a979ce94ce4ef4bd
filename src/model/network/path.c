#include "model/network/path.h"

#include <string.h>

/* In decoded text, which has no control characters of its own. */
#define ESCAPED_SLASH '\1'
#define LITERAL_STAR '\2'
#define MAX_DECODINGS 4

enum {
    BACKSLASH_IS_SLASH = 1 << 0,
    ENDS_AT_QUERY = 1 << 1, /* behind a proxy that has decoded the path */
    DROPS_PARAMETERS = 1 << 2,
    DROPS_EMPTY_SEGMENTS = 1 << 3, /* and those that are `.` */
    HABITS_END = 1 << 4,
};
G_STATIC_ASSERT(PATH_MAX_READINGS == 3 * HABITS_END);

struct PathPattern {
    char *text;
    char *decoded[2];    /* by splits_at_escapes */
    size_t literal_size; /* of the start that every sure match has */
};

static int escape_at(const char *text)
{
    return text[0] == '%' && g_ascii_isxdigit(text[1]) && g_ascii_isxdigit(text[2])
               ? g_ascii_xdigit_value(text[1]) * 16 + g_ascii_xdigit_value(text[2])
               : -1;
}

static bool has_bad_escape(const char *text)
{
    for (; (text = strchr(text, '%')); text++)
        if (escape_at(text) < 0)
            return true;
    return false;
}

/* In place. False if it yields a control character. */
static bool decode(char *text, char slash)
{
    char *out = text;
    for (const char *in = text; *in; in++) {
        int byte = escape_at(in);
        if (byte < 0) {
            *out++ = *in;
            continue;
        }
        if (g_ascii_iscntrl(byte))
            return false;
        *out++ = (char)(byte == '/' ? slash : byte == '*' ? LITERAL_STAR : byte);
        in += 2;
    }
    *out = '\0';
    return true;
}

static bool decode_to_the_end(char *text)
{
    for (int i = 0; i < MAX_DECODINGS; i++) {
        size_t size = strlen(text);
        if (!decode(text, '/'))
            return false;
        if (strlen(text) == size)
            return true;
    }
    return false;
}

static char *read_with(const char *decoded, unsigned habits)
{
    g_autofree char *text = g_strdup(decoded);
    if (habits & BACKSLASH_IS_SLASH)
        g_strdelimit(text, "\\", '/');
    if (habits & ENDS_AT_QUERY)
        text[strcspn(text, "?#")] = '\0';
    GString *reading = g_string_new(NULL);
    for (const char *at = text; *at; at += 1 + strcspn(at + 1, "/")) {
        size_t size = strcspn(at + 1, habits & DROPS_PARAMETERS ? "/;" : "/");
        if (!(habits & DROPS_EMPTY_SEGMENTS) || size > (at[1] == '.' ? 1U : 0U))
            g_string_append_len(reading, at, (gssize)size + 1);
        else if (!strchr(at + 1, '/'))
            g_string_append_c(reading, '/');
    }
    return g_string_free(reading, FALSE);
}

/* Windows drops the dots and spaces at the end of a name. */
static bool has_parent_segment(const char *path)
{
    for (const char *at = path; (at = strstr(at, "/..")); at++)
        if (strspn(at + 1, ". ") == strcspn(at + 1, "/"))
            return true;
    return false;
}

static bool has_reading(const PathReadings *readings, const char *text, bool splits)
{
    for (size_t i = 0; i < readings->count; i++)
        if (g_str_equal(readings->items[i].text, text) &&
            (splits || !readings->items[i].splits_at_escapes))
            return true;
    return false;
}

static bool add_readings(PathReadings *readings, const char *decoded, bool splits)
{
    if (!g_utf8_validate(decoded, -1, NULL))
        return false;
    for (unsigned habits = 0; habits < HABITS_END; habits++) {
        g_autofree char *text = read_with(decoded, habits);
        if (has_parent_segment(text))
            return false;
        if (!has_reading(readings, text, splits))
            readings->items[readings->count++] = (PathReading){g_steal_pointer(&text), splits};
    }
    return true;
}

static bool is_printable(const char *text)
{
    for (; *text; text++)
        if (g_ascii_iscntrl(*text) || *text == ' ')
            return false;
    return true;
}

static bool is_plain(const char *path)
{
    for (const char *at = path; *at; at++)
        if (!g_ascii_isgraph(*at) || *at == '%' || *at == '\\' || *at == ';' || *at == '#' ||
            *at == '*' || (*at == '/' && (at[1] == '/' || at[1] == '.')))
            return false;
    return path[0] == '/';
}

static bool add_all_readings(PathReadings *readings, char *path)
{
    if (path[0] != '/' || !is_printable(path) || strchr(path, '#') || has_bad_escape(path))
        return false;
    g_strdelimit(path, "*", LITERAL_STAR);
    if (!decode(path, ESCAPED_SLASH) || !add_readings(readings, path, false))
        return false;
    g_strdelimit(path, (char[]){ESCAPED_SLASH, '\0'}, '/');
    return add_readings(readings, path, true) && decode_to_the_end(path) &&
           add_readings(readings, path, true);
}

void path_readings_init(PathReadings *readings, const char *target)
{
    g_autofree char *path = g_strndup(target, strcspn(target, "?"));
    readings->count = 0;
    if (is_plain(path)) {
        readings->items[readings->count++] = (PathReading){g_steal_pointer(&path)};
    } else if (!add_all_readings(readings, path)) {
        path_readings_clear(readings);
        readings->items[readings->count++] = (PathReading){NULL};
    }
}

void path_readings_clear(PathReadings *readings)
{
    while (readings->count > 0)
        g_free(readings->items[--readings->count].text);
}

static bool is_any_depth(const char *segment)
{
    return segment[0] == '/' && segment[1] == '*' && segment[2] == '*';
}

/* Whether all servers read it alike, but for its escaped slashes. */
static bool has_one_reading(const char *path)
{
    g_auto(PathReadings) readings;
    path_readings_init(&readings, path);
    return readings.items[0].text && !strchr(path, '?') &&
           (readings.count == 1 ||
            (readings.count == 2 && strchr(readings.items[0].text, ESCAPED_SLASH) &&
             readings.items[1].splits_at_escapes));
}

static bool check_pattern(const char *text, GError **error)
{
    if (text[0] != '/' || strlen(text) > PATH_PATTERN_MAX_SIZE)
        return fail(error, ERROR_INVALID, "a path must start with `/`, and be at most %d bytes",
                    PATH_PATTERN_MAX_SIZE);
    if (strchr(text, '?'))
        return fail(error, ERROR_INVALID, "a path has no query: rules do not match on one");
    if (!has_one_reading(text))
        return fail(error, ERROR_INVALID,
                    "a path may have no space, `\\`, `;`, `#`, `//`, dot segment or bad escape");
    for (const char *at = text; (at = strstr(at, "**")); at += 2)
        if (at[-1] != '/' || (at[2] && at[2] != '/'))
            return fail(error, ERROR_INVALID, "`**` must be a whole segment of a path");
    return true;
}

PathPattern *path_pattern_new(const char *text, GError **error)
{
    if (!check_pattern(text, error))
        return NULL;
    PathPattern *pattern = g_new(PathPattern, 1);
    *pattern = (PathPattern){g_strdup(text), {g_strdup(text), g_strdup(text)}};
    decode(pattern->decoded[false], ESCAPED_SLASH);
    decode(pattern->decoded[true], '/');
    /* Less one, for the slash before a `**`. */
    pattern->literal_size = strcspn(text, "*%") - 1;
    return pattern;
}

void path_pattern_free(PathPattern *pattern)
{
    if (!pattern)
        return;
    g_free(pattern->text);
    g_free(pattern->decoded[false]);
    g_free(pattern->decoded[true]);
    g_free(pattern);
}

const char *path_pattern_text(const PathPattern *pattern)
{
    return pattern->text;
}

static bool ends_segment(char character)
{
    return character == '/' || character == '\0';
}

/* Both start after a slash. */
static bool segment_matches(const char *pattern, const char *text, MatchMode mode)
{
    /* With an empty segment, a rule for a collection's members would reach the collection. */
    if (ends_segment(*text))
        return ends_segment(*pattern);
    const char *after_star = NULL, *resume = NULL;
    while (!ends_segment(*text)) {
        if (*pattern == '*') {
            after_star = ++pattern;
            resume = text;
        } else if (*pattern == *text || (mode == MATCH_POSSIBLY &&
                                         g_ascii_tolower(*pattern) == g_ascii_tolower(*text))) {
            pattern++;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++resume;
        } else {
            return false;
        }
    }
    return ends_segment(pattern[*pattern == '*']);
}

static const char *next_segment(const char *segment)
{
    return strchrnul(segment + 1, '/');
}

static bool is_at_end(const char *rest, MatchMode mode)
{
    return !rest[0] || (mode == MATCH_POSSIBLY && !rest[1]);
}

/* `text` may be a pattern too, whose `**` only another one matches. */
static bool segments_match(const char *pattern, const char *text, MatchMode mode)
{
    const char *after_stars = NULL, *resume = NULL;
    for (;;) {
        if (is_any_depth(pattern)) {
            after_stars = pattern = next_segment(pattern);
            resume = text;
        } else if (is_at_end(pattern, mode) && is_at_end(text, mode)) {
            return true;
        } else if (*pattern && *text && !is_any_depth(text) &&
                   segment_matches(pattern + 1, text + 1, mode)) {
            pattern = next_segment(pattern);
            text = next_segment(text);
        } else if (after_stars && *resume) {
            pattern = after_stars;
            text = resume = next_segment(resume);
        } else {
            return false;
        }
    }
}

bool path_pattern_matches(const PathPattern *pattern, const PathReading *path, MatchMode mode)
{
    if (!path->text)
        return mode == MATCH_POSSIBLY;
    if (mode == MATCH_SURELY)
        return strncmp(pattern->text, path->text, pattern->literal_size) == 0 &&
               segments_match(pattern->decoded[path->splits_at_escapes], path->text, mode);
    return segments_match(pattern->decoded[false], path->text, mode) ||
           (strchr(pattern->decoded[false], ESCAPED_SLASH) &&
            segments_match(pattern->decoded[true], path->text, mode));
}

bool path_pattern_covers(const PathPattern *outer, const PathPattern *inner)
{
    return segments_match(outer->decoded[false], inner->decoded[false], MATCH_SURELY) &&
           segments_match(outer->decoded[true], inner->decoded[true], MATCH_SURELY);
}

char *path_pattern_below(const char *path)
{
    if (g_str_has_suffix(path, "/**"))
        return g_strdup(path);
    return g_strconcat(path, g_str_has_suffix(path, "/") ? "**" : "/**", NULL);
}

char *path_pattern_for(const char *path)
{
    g_autoptr(GString) text = g_string_new(path);
    g_string_replace(text, "*", "%2A", 0);
    char *pattern = g_strdup(text->str);
    while (!check_pattern(pattern, NULL)) {
        const char *slash = text->str[0] == '/' ? strrchr(text->str, '/') : text->str;
        g_string_truncate(text, (size_t)(slash - text->str));
        g_free(pattern);
        pattern = path_pattern_below(text->str);
    }
    return pattern;
}
