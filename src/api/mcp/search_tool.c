/* Searching is left to the guest's own find and grep, so no file has to leave it. */
#include "api/mcp/tools.h"
#include "control/files/files.h"
#include "control/guest/command.h"

#include <string.h>

#define SEARCH_TIMEOUT SECONDS(45)
#define LINE_SIZE_MAX 500
#define COMPLAINTS_MAX 1000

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

/* In find's patterns a star crosses slashes too. */
static char *find_pattern(const char *glob)
{
    g_autoptr(GString) plain = g_string_new(glob + (g_str_has_prefix(glob, "./") ? 2 : 0));
    g_string_replace(plain, "**/*", "*", 0);
    g_string_replace(plain, "/**/", "*/", 0);
    g_string_replace(plain, "**/", "", 0);
    return g_strconcat(strchr(plain->str, '/') && plain->str[0] != '/' ? "*/" : "", plain->str,
                       NULL);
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
    g_autofree char *names = find_pattern(glob);
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add_many(words, "find", "-H", root, "-name", ".git", "-prune", "-o", "-type",
                            "f", strchr(names, '/') ? "-path" : "-name", names, NULL);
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
