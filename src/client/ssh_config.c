#include "client/ssh_config.h"

#include <string.h>

#define BEGIN_MARK "# BEGIN space ssh-config"
#define END_MARK "# END space ssh-config"
/* .space is also a top-level domain, so a name with more labels is left alone. So is one that could
 * end the quotes around %n: OpenSSH before 9.6 takes any name, even from a git submodule's URL. */
#define HOST_LINE "Host *" SSH_HOST_SUFFIX " !*.*" SSH_HOST_SUFFIX " \"!*'*\""
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* For the shell that runs a ProxyCommand, after ssh has replaced its % tokens. */
static void append_word(GString *command, const char *word)
{
    g_autofree char *quoted = g_shell_quote(word);
    g_autoptr(GString) escaped = g_string_new(quoted);
    g_string_replace(escaped, "%", "%%", 0);
    g_string_append(command, escaped->str);
}

char **ssh_config_settings(const char *program, const char *sandbox)
{
    g_autoptr(GString) proxy = g_string_new("ProxyCommand ");
    append_word(proxy, program);
    g_string_append(proxy, " ssh-proxy -- ");
    if (sandbox)
        append_word(proxy, sandbox);
    else
        g_string_append(proxy, "'%n'");
    const char *settings[] = {proxy->str,
                              "User _",
                              "StrictHostKeyChecking no",
                              "UserKnownHostsFile /dev/null",
                              "GlobalKnownHostsFile /dev/null",
                              "LogLevel ERROR",
                              "ForwardAgent no",
                              "ForwardX11 no",
                              NULL};
    return g_strdupv((char **)settings);
}

static GMatchInfo *find_lines(const char *pattern, const char *text)
{
    g_autoptr(GRegex) regex =
        g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    GMatchInfo *match = NULL;
    g_regex_match(regex, text, 0, &match);
    return match;
}

/* Hosts in that domain which the config had before us are real ones, and stay so. That goes for
 * a HostName too, since after a `Match final` ssh reads the config again under that name. */
static char *host_line_for(const char *config)
{
    GString *line = g_string_new(HOST_LINE);
    g_autoptr(GMatchInfo) match = find_lines("^[ \\t]*Host(?:Name)?[ \\t=]+([^#\\r\\n]*)", config);
    for (; g_match_info_matches(match); g_match_info_next(match, NULL)) {
        g_autofree char *list = g_match_info_fetch(match, 1);
        g_auto(GStrv) names = g_strsplit_set(list, " \t\"'", -1);
        for (char **name = names; *name; name++)
            if (g_regex_match_simple("^[\\w-]+\\" SSH_HOST_SUFFIX "$", *name, G_REGEX_RAW, 0))
                g_string_append_printf(line, " !%s", *name);
    }
    return g_string_free(line, false);
}

/* ssh takes the first value that it finds, so the block must come before any `Host *`. Its last
 * line makes the lines after it apply to all hosts again. */
static void append_block(GString *text, const char *host_line, const char *program,
                         const char *newline)
{
    g_string_append_printf(text, BEGIN_MARK "%s%s%s", newline, host_line, newline);
    g_auto(GStrv) settings = ssh_config_settings(program, NULL);
    for (char **setting = settings; *setting; setting++)
        g_string_append_printf(text, "    %s%s", *setting, newline);
    g_string_append_printf(text, "Host *%s" END_MARK "%s", newline, newline);
}

static bool find_mark(const char *mark, const char *config, int *ret_start, int *ret_end)
{
    g_autofree char *pattern = g_strdup_printf("^[ \\t]*%s[ \\t\\r]*(\\n|\\z)", mark);
    g_autoptr(GMatchInfo) match = find_lines(pattern, config);
    return g_match_info_matches(match) && g_match_info_fetch_pos(match, 0, ret_start, ret_end);
}

char *ssh_config_with_block(const char *config, size_t size, const char *program, GError **error)
{
    if (memchr(config, '\0', size)) {
        error_set(error, ERROR_INVALID, "it is UTF-16 or no text, which ssh cannot read either");
        return NULL;
    }
    /* ssh would take it for the start of a word. */
    if (g_str_has_prefix(config, BYTE_ORDER_MARK))
        config += strlen(BYTE_ORDER_MARK);
    int start = 0;
    int end = 0;
    bool has_begin = find_mark(BEGIN_MARK, config, &start, &(int){0});
    if (has_begin != find_mark(END_MARK, config, &(int){0}, &end) || end < start) {
        error_set(error, ERROR_INVALID,
                  "it must have \"" BEGIN_MARK "\" and then \"" END_MARK "\", or neither");
        return NULL;
    }
    g_autofree char *old_block = g_strndup(config + start, (size_t)(end - start));
    g_autoptr(GMatchInfo) old_host = find_lines("^Host \\*\\.[^\\r\\n]*", old_block);
    g_autofree char *host_line =
        g_match_info_matches(old_host) ? g_match_info_fetch(old_host, 0) : host_line_for(config);
    GString *text = g_string_new_len(config, start);
    append_block(text, host_line, program, strstr(config, "\r\n") ? "\r\n" : "\n");
    g_string_append(text, config + end);
    return g_string_free(text, false);
}
