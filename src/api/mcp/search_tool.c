/* Searching is left to the guest's own find and grep, so no file has to leave it. */
#include "api/mcp/tools.h"
#include "control/files/files.h"
#include "control/guest/command.h"

#include <string.h>

#define SEARCH_TIMEOUT SECONDS(45)
#define LINE_SIZE_MAX 500
#define COMPLAINTS_MAX 1000
#define GLOB_SIZE_MAX 1024
#define GLOBS_MAX 128

typedef struct {
    GString *found, *complaints;
    size_t line_size; /* of the last line, with what was left out */
    bool is_full;
} Findings;

static bool keep(OutputChannel channel, const void *bytes, size_t size, void *data, GError **error)
{
    Findings *findings = data;
    if (channel == OUTPUT_STDERR && size > 0) {
        g_string_append_len(findings->complaints, bytes,
                            (gssize)MIN(size, COMPLAINTS_MAX - findings->complaints->len));
        return true;
    }
    for (size_t i = 0; i < size; i++) {
        char byte = ((const char *)bytes)[i];
        findings->line_size = byte == '\n' ? 0 : findings->line_size + 1;
        if (findings->line_size <= LINE_SIZE_MAX)
            g_string_append_c(findings->found, byte);
        else if (findings->line_size == LINE_SIZE_MAX + 1)
            g_string_append(findings->found, " [...]");
        findings->is_full =
            byte == '\n' && findings->found->len > TOOL_TEXT_MAX - 2 * (size_t)LINE_SIZE_MAX;
        if (findings->is_full)
            return fail(error, ERROR_TOO_LARGE, "too many matches");
    }
    return true;
}

/* Adds each pattern that the braces in `glob` stand for, as an alternative of find's. */
static bool add_alternatives(GStrvBuilder *words, const char *test, const char *glob, int *room)
{
    const char *close = strchr(glob, '}');
    const char *open = close ? memrchr(glob, '{', (size_t)(close - glob)) : NULL;
    while (close && (!open || !memchr(open, ',', (size_t)(close - open)))) {
        const char *rest = close + 1;
        close = strchr(rest, '}');
        open = close ? memrchr(rest, '{', (size_t)(close - rest)) : NULL;
    }
    if (!close) {
        g_strv_builder_add_many(words, test, glob, "-o", NULL);
        return --*room >= 0;
    }
    g_autofree char *list = g_strndup(open + 1, (size_t)(close - open - 1));
    g_auto(GStrv) choices = g_strsplit(list, ",", -1);
    for (char **choice = choices; *choice; choice++) {
        g_autofree char *one =
            g_strdup_printf("%.*s%s%s", (int)(open - glob), glob, *choice, close + 1);
        if (!add_alternatives(words, test, one, room))
            return false;
    }
    return true;
}

/* In find's patterns a star crosses slashes too. A relative glob must match below the root, and
 * not in the root's own path: so it follows that path, whose special characters become `?`. */
static bool add_glob(GStrvBuilder *words, const char *root, const char *glob, GError **error)
{
    if (strlen(glob) > GLOB_SIZE_MAX)
        return fail(error, ERROR_INVALID, "glob is over %d bytes", GLOB_SIZE_MAX);
    g_autoptr(GString) plain = g_string_new(glob + (g_str_has_prefix(glob, "./") ? 2 : 0));
    g_string_replace(plain, "**/*", "*", 0);
    g_string_replace(plain, "/**/", "{/,/*/}", 0);
    g_string_replace(plain, "**/", "", 0);
    bool is_path = strchr(plain->str, '/') != NULL;
    if (is_path && plain->str[0] != '/') {
        g_autofree char *start = g_strdelimit(g_strdup(root[1] ? root : ""), "*[\\{}", '?');
        g_string_prepend(g_string_prepend(plain, "{/,/*/}"), start);
    }
    g_strv_builder_add(words, "(");
    if (!add_alternatives(words, is_path ? "-path" : "-name", plain->str, &(int){GLOBS_MAX}))
        return fail(error, ERROR_INVALID, "glob has over %d alternatives", GLOBS_MAX);
    g_strv_builder_add_many(words, "-name", "", ")", NULL); /* after the last -o; no file's name */
    return true;
}

/* grep would take these for other things, and find nothing. */
static bool check_pattern(const char *pattern, GError **error)
{
    return !g_regex_match_simple("(?<!\\\\)(\\\\\\\\)*(\\\\[dD]|\\(\\?[:=!<i])", pattern, 0, 0) ||
           fail(error, ERROR_INVALID,
                "pattern is for grep -E, which has neither \\d nor (?...); write [0-9] and (...)");
}

static char **search_command(const json_t *arguments, const char *root, GError **error)
{
    const char *pattern = NULL;
    const char *glob = "*";
    bool is_literal = false;
    bool ignores_case = false;
    if (!json_read_string(arguments, "pattern", JSON_OPTIONAL, &pattern, error) ||
        !json_read_string(arguments, "glob", JSON_OPTIONAL, &glob, error) ||
        !json_read_bool(arguments, "literal", JSON_OPTIONAL, &is_literal, error) ||
        !json_read_bool(arguments, "ignore_case", JSON_OPTIONAL, &ignores_case, error))
        return NULL;
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add_many(words, "find", "-H", root, "-name", ".git", "-prune", "-o", "-type",
                            "f", NULL);
    if (!add_glob(words, root, glob, error) ||
        (pattern && !is_literal && !check_pattern(pattern, error)))
        return NULL;
    if (pattern)
        g_strv_builder_add_many(words, "-exec", "grep", ignores_case ? "-HnIi" : "-HnI",
                                is_literal ? "-F" : "-E", "-e", pattern, "{}", "+", NULL);
    else
        g_strv_builder_add(words, "-print");
    return g_strv_builder_end(words);
}

bool tool_search_files(ToolCall *call, GError **error)
{
    g_auto(ToolFile) target = {0};
    g_autoptr(FileInfo) root = tool_find_file(call, JSON_OPTIONAL, &target, error)
                                   ? files_stat(&target.place, error)
                                   : NULL;
    g_auto(GStrv) words = root ? search_command(call->arguments, root->path, error) : NULL;
    if (!words)
        return false;
    Command command = {.arguments = (const char *const *)words,
                       .user = target.place.user,
                       .tag = call->tag,
                       .timeout = SEARCH_TIMEOUT};
    g_autoptr(GString) found = g_string_new(NULL);
    g_autoptr(GString) complaints = g_string_new(NULL);
    Findings findings = {found, complaints};
    ProcessExit exit = {0};
    if (!command_run(target.sandbox->id, &command, keep, &findings, &exit, error) &&
        !findings.is_full)
        return false;
    g_clear_error(error);
    if (found->len > 0)
        tool_show(call, found->str, found->len);
    if (complaints->len > 0)
        tool_say(call, "[Not all was searched: %s]", g_strchomp(complaints->str));
    if (findings.is_full || exit.ending == ENDING_TIMED_OUT)
        tool_say(call, "[The search was cut short. Narrow it with path, glob or pattern.]");
    else if (found->len + complaints->len == 0)
        tool_say(call, "[Nothing matches.]");
    call->is_error = found->len == 0 && complaints->len > 0;
    return true;
}
