#include "cli/common/usage.h"

#include "base/tool.h"
#include "client/names.h"
#include "model/duration.h"

#include <stdio.h>

ListingStyle listing_style;
const GOptionEntry listing_options[] = {
    OPTION_FLAG("json", 0, &listing_style.as_json, "Print JSON"),
    OPTION_FLAG("quiet", 'q', &listing_style.is_quiet, "Print only the first column"),
    {0},
};

static void drop_separator(char **arguments, bool ends_with_command)
{
    for (char **at = arguments; *at; at++) {
        if (g_str_equal(*at, "--")) {
            g_free(*at);
            memmove(at, at + 1, (g_strv_length(at + 1) + 1) * sizeof *at);
            return;
        }
        if (ends_with_command)
            return;
    }
}

/* GLib would turn the help's ellipsis into a question mark. */
static void print_as_it_is(const char *text)
{
    (void)fputs(text, stdout);
}

static bool parse_options(const Usage *usage, char ***arguments, GError **error)
{
    g_autofree char *program = g_strconcat("space ", (*arguments)[0], NULL);
    g_set_prgname(program);
    g_set_print_handler(print_as_it_is);
    g_autoptr(GOptionContext) context = g_option_context_new(usage->arguments);
    g_option_context_set_summary(context, usage->summary);
    g_option_context_set_strict_posix(context, usage->ends_with_command);
    for (const GOptionEntry *const *table = usage->options; table && *table; table++)
        g_option_context_add_main_entries(context, *table, NULL);
    g_autoptr(GError) cause = NULL;
    return g_option_context_parse_strv(context, arguments, &cause) ||
           fail(error, ERROR_INVALID, "%s; see `%s --help`", cause->message, program);
}

char **usage_parse(const Usage *usage, char **argv, GError **error)
{
    g_auto(GStrv) words = g_strdupv(argv);
    if (!parse_options(usage, &words, error))
        return NULL;
    drop_separator(words + 1, usage->ends_with_command);
    int count = (int)g_strv_length(words + 1);
    if (usage->instead && *usage->instead) {
        if (count == 0)
            return g_strdupv(words + 1);
        error_set(error, ERROR_INVALID, "give %s or labels, not both", usage->arguments);
        return NULL;
    }
    if (count >= usage->min_arguments &&
        (count <= usage->max_arguments || usage->max_arguments == ANY_NUMBER))
        return g_strdupv(words + 1);
    error_set(error, ERROR_INVALID, "usage: space %s [OPTIONS] %s", argv[0], usage->arguments);
    return NULL;
}

int usage_run(const Usage *usage, char **argv, VerbAction act)
{
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) arguments = usage_parse(usage, argv, &error);
    if (!arguments) {
        output_error(error);
        return EXIT_USAGE;
    }
    g_autoptr(Client) client = client_new(&error);
    if (!client || !act(client, arguments, &error))
        return output_error(error);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return 0;
    if (errno != EPIPE)
        output_note("cannot write the output: %s", g_strerror(errno));
    return 1;
}

bool usage_for_each_sandbox(Client *client, char **names, SandboxAction act, void *data,
                            GError **error)
{
    g_autoptr(GError) last = NULL;
    for (char **name = names; *name; name++) {
        g_autoptr(GError) cause = NULL;
        g_autofree char *id = names_find_sandbox(client, *name, &cause);
        if (id && act(client, id, *name, data, &cause))
            continue;
        if (id && names[1])
            error_prefix(&cause, "%s", *name);
        if (last)
            output_error(last);
        g_clear_error(&last);
        last = g_steal_pointer(&cause);
    }
    if (!last)
        return true;
    g_propagate_error(error, g_steal_pointer(&last));
    return false;
}

int usage_run_subverb(const Subverb *subverbs, const char *summary, char **argv)
{
    for (const Subverb *verb = subverbs; verb->name; verb++) {
        if (g_strcmp0(verb->name, argv[1]) != 0)
            continue;
        g_autofree char *full_name = g_strjoin(" ", argv[0], verb->name, NULL);
        argv[1] = full_name;
        return verb->run ? verb->run(argv + 1) : usage_run(&verb->usage, argv + 1, verb->act);
    }
    bool wants_help = argv[1] && g_strv_contains(ARGV("--help", "-h", "help"), argv[1]);
    FILE *out = wants_help ? stdout : stderr;
    (void)fprintf(out, "Usage:\n  space %s VERB [OPTIONS] [ARGUMENTS]\n\n%s\n\nVerbs:\n", argv[0],
                  summary);
    for (const Subverb *verb = subverbs; verb->name; verb++)
        (void)fprintf(out, "  %-12s%-24s%s\n", verb->name, verb->usage.arguments,
                      verb->usage.summary);
    return wants_help ? 0 : EXIT_USAGE;
}

bool usage_list(Client *client, const char *path, const Column *columns, GError **error)
{
    auto_json json_t *items = client_list(client, path, error);
    if (items)
        output_listing(&listing_style, columns, items);
    return items != NULL;
}

static json_t *call_on_item(Client *client, const char *method, const char *path, const char *name,
                            GError **error)
{
    g_autofree char *last = client_path("/%s", name);
    g_autofree char *whole = g_strconcat(path, last, NULL);
    return client_call(client, method, whole, NULL, error);
}

bool usage_show(Client *client, const char *path, const char *name, GError **error)
{
    auto_json json_t *item = call_on_item(client, "GET", path, name, error);
    if (item)
        output_json(item);
    return item != NULL;
}

bool usage_delete_each(Client *client, const char *path, char **names, GError **error)
{
    for (char **name = names; *name; name++) {
        auto_json json_t *done = call_on_item(client, "DELETE", path, *name, error);
        if (!done)
            return false;
    }
    return true;
}

json_t *usage_texts(char **texts)
{
    json_t *array = json_array();
    for (; *texts; texts++)
        json_array_append_new(array, json_text(*texts));
    return array;
}

bool usage_parse_port(const char *text, int *ret, GError **error)
{
    guint64 port = 0;
    if (!g_ascii_string_to_unsigned(text, 10, 1, UINT16_MAX, &port, NULL))
        return fail(error, ERROR_INVALID, "\"%s\" is not a port from 1 to 65535", text);
    *ret = (int)port;
    return true;
}

bool usage_set_text(json_t *object, const char *key, const char *text, GError **error)
{
    return !text || json_object_set_new(object, key, json_string(text)) == 0 ||
           fail(error, ERROR_INVALID, "the value of %s is not UTF-8", key);
}

bool usage_set_duration(json_t *object, const char *key, const char *text, GError **error)
{
    if (!text)
        return true;
    bool is_bare = text[strspn(text, "0123456789.")] == '\0';
    g_autofree char *duration = g_strconcat(text, is_bare ? "s" : "", NULL);
    int64_t length = 0;
    return duration_parse(duration, &length, error) && usage_set_text(object, key, duration, error);
}

bool usage_add_pairs(json_t *object, char **pairs, bool inherits, GError **error)
{
    for (char **pair = pairs; pair && *pair; pair++) {
        const char *sign = strchrnul(*pair, '=');
        g_autofree char *key = g_strndup(*pair, (size_t)(sign - *pair));
        if (!*key || (!*sign && !inherits))
            return fail(error, ERROR_INVALID, "\"%s\" is not KEY=VALUE", *pair);
        if (!usage_set_text(object, key, *sign ? sign + 1 : g_getenv(key), error))
            return false;
    }
    return true;
}

bool usage_set_size(json_t *object, const char *key, const char *text, GError **error)
{
    if (!text)
        return true;
    char *unit = NULL;
    double size = g_ascii_strtod(text, &unit);
    g_autofree char *suffix = g_ascii_strdown(unit, -1);
    bool is_gibibytes = g_strv_contains(ARGV("g", "gb", "gi", "gib"), suffix);
    size *= is_gibibytes ? 1024 : 1;
    if (!g_ascii_isdigit(text[0]) || size < 1 || size > INT32_MAX ||
        !(is_gibibytes || g_strv_contains(ARGV("", "m", "mb", "mi", "mib"), suffix)))
        return fail(error, ERROR_INVALID, "\"%s\" is not a size such as 512M or 2G", text);
    json_object_set_new(object, key, json_integer((json_int_t)size));
    return true;
}

json_t *usage_shell_words(const char *script)
{
    return json_pack("[s, s, o]", "/bin/sh", "-c", json_text(script));
}
