#include "model/template/dockerignore.h"

#include "base/text_lines.h"

#include <string.h>

typedef struct {
    GRegex *form;
    char *fixed_start; /* the pattern up to its first wildcard */
    bool is_exception;
} Rule;

struct IgnoreRules {
    GArray *list; /* of Rule */
};

static void rule_clear(void *data)
{
    Rule *rule = data;
    g_regex_unref(rule->form);
    g_free(rule->fixed_start);
}

void ignore_rules_free(IgnoreRules *rules)
{
    if (rules)
        g_array_unref(rules->list);
    g_free(rules);
}

static void append_literal(GString *form, char character)
{
    if (g_ascii_ispunct(character))
        g_string_append_c(form, '\\');
    g_string_append_c(form, character);
}

static GRegex *compile(const char *pattern)
{
    g_autoptr(GString) form = g_string_new("(*LIMIT_MATCH=10000)^");
    /* To Docker, `**` and plain text is any path that ends so, even within a name. */
    if (g_str_has_prefix(pattern, "**") && pattern[2] != '/' && !strpbrk(pattern + 2, "*?[\\")) {
        g_string_append(form, ".*");
        pattern += 2;
    }
    for (const char *at = pattern; *at; at++) {
        if (at[0] == '*' && at[1] == '*') {
            at += at[2] == '/' ? 2 : 1;
            g_string_append(form, at[1] ? "(?:.*/)?" : ".*");
        } else if (*at == '*' || *at == '?') {
            g_string_append(form, *at == '*' ? "[^/]*" : "[^/]");
        } else if (*at == '[') {
            const char *end = strchr(at, ']');
            if (!end)
                return NULL;
            g_string_append_len(form, at, end - at + 1);
            at = end;
        } else {
            at += *at == '\\' && at[1];
            append_literal(form, *at);
        }
    }
    g_string_append(form, "(?:/|\\z)");
    return g_regex_new(form->str, G_REGEX_DOTALL, 0, NULL);
}

static bool add_rule(IgnoreRules *rules, char *line)
{
    if (*line == '#')
        return true;
    Rule rule = {.is_exception = *g_strstrip(line) == '!'};
    g_autofree char *path = g_canonicalize_filename(g_strchug(line + rule.is_exception), "/");
    const char *pattern = path + strspn(path, "/");
    if (!*pattern)
        return true;
    rule.form = compile(pattern);
    if (!rule.form)
        return false;
    rule.fixed_start = g_strndup(pattern, strcspn(pattern, "*?[\\"));
    g_array_append_val(rules->list, rule);
    return true;
}

IgnoreRules *ignore_rules_parse(const char *data, size_t size, GError **error)
{
    g_auto(GStrv) lines = text_lines(data, size, error);
    if (!lines)
        return NULL;
    g_autoptr(IgnoreRules) rules = g_new(IgnoreRules, 1);
    rules->list = g_array_new(FALSE, FALSE, sizeof(Rule));
    g_array_set_clear_func(rules->list, rule_clear);
    for (size_t i = 0; lines[i]; i++) {
        if (!add_rule(rules, lines[i])) {
            error_set(error, ERROR_INVALID, "line %zu: `%s` is not a pattern", i + 1, lines[i]);
            return NULL;
        }
    }
    return g_steal_pointer(&rules);
}

/* Backtracking is faster, but many stars can exhaust it. The other matcher needs one pass. */
static bool matches(const Rule *rule, const char *path)
{
    g_autoptr(GError) exhaustion = NULL;
    return g_regex_match_full(rule->form, path, -1, 0, 0, NULL, &exhaustion) ||
           (exhaustion && g_regex_match_all(rule->form, path, 0, NULL));
}

bool ignore_rules_exclude(const IgnoreRules *rules, const char *path)
{
    g_autofree char *text = g_utf8_make_valid(path, -1);
    for (size_t i = rules->list->len; i-- > 0;) {
        const Rule *rule = &g_array_index(rules->list, Rule, i);
        if (matches(rule, text))
            return !rule->is_exception;
    }
    return false;
}

bool ignore_rules_reach_into(const IgnoreRules *rules, const char *folder)
{
    g_autofree char *start = g_strconcat(folder, "/", NULL);
    for (size_t i = 0; i < rules->list->len; i++) {
        const Rule *rule = &g_array_index(rules->list, Rule, i);
        if (rule->is_exception && (g_str_has_prefix(start, rule->fixed_start) ||
                                   g_str_has_prefix(rule->fixed_start, start)))
            return true;
    }
    return false;
}
