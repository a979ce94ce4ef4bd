#include "base/config.h"

#include "base/file.h"
#include "base/text_lines.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define CONFIG_FILE_MAX ((size_t)1 << 20)

#define FOR_EACH_SETTING(setting, tables)                                                          \
    for (const Setting *const *table = (tables); *table; table++)                                  \
        for (const Setting *(setting) = *table; (setting)->name; (setting)++)

/* One place that settings come from. A list there replaces that of a weaker place. */
typedef struct {
    const Setting *const *tables;
    GPtrArray *seen;
    bool skips_unknown;
    bool is_public;   /* a file that everyone can read */
    const char *path; /* of the file, if it is one of those that config_load reads */
} Source;

/* For config_blame: where config_load found each value, in the order in which they were applied. */
typedef struct {
    const char *name, *text, *place; /* interned */
    bool is_first;                   /* of its source, so it replaces those before it */
} Origin;

static GArray *origins;

static void source_done(Source *source)
{
    g_ptr_array_unref(source->seen);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Source, source_done)

static const Setting *find_setting(const Setting *const *tables, const char *name)
{
    g_autofree char *spelling = g_strdelimit(g_ascii_strdown(name, -1), "_", '-');
    FOR_EACH_SETTING(setting, tables)
    {
        if (g_str_equal(setting->name, spelling))
            return setting;
    }
    return NULL;
}

static bool set_bool(const Setting *setting, const char *text, GError **error)
{
    g_autofree char *word = g_ascii_strdown(text, -1);
    bool is_on = g_strv_contains((const char *[]){"true", "yes", "on", "1", NULL}, word);
    if (!is_on && !g_strv_contains((const char *[]){"false", "no", "off", "0", NULL}, word))
        return fail(error, ERROR_INVALID, "%s must be true or false, not `%s`", setting->name,
                    text);
    *(bool *)setting->value = is_on;
    return true;
}

static void extend_list(char ***list, const char *text, bool starts_anew)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    if (*list && !starts_anew)
        g_strv_builder_addv(builder, (const char **)*list);
    g_auto(GStrv) items = g_strsplit(text, ",", -1);
    for (char **item = items; *item; item++)
        if (*g_strstrip(*item))
            g_strv_builder_add(builder, *item);
    g_strfreev(*list);
    *list = g_strv_builder_end(builder);
}

/* `place` may be NULL. */
static bool set_value(Source *source, const Setting *setting, const char *text, const char *place,
                      GError **error)
{
    bool is_first = !g_ptr_array_find(source->seen, setting, NULL);
    if (origins && place) {
        Origin origin = {g_intern_string(setting->name), g_intern_string(text),
                         g_intern_string(place), is_first};
        g_array_append_val(origins, origin);
    }
    g_ptr_array_add(source->seen, (void *)setting);
    switch (setting->type) {
    case SETTING_BOOL:
        return set_bool(setting, text, error);
    case SETTING_INT:
        return g_ascii_string_to_signed(text, 10, setting->min, setting->max, setting->value,
                                        NULL) ||
               fail(error, ERROR_INVALID,
                    "%s must be a whole number from %" PRId64 " to %" PRId64 ", not `%s`",
                    setting->name, setting->min, setting->max, text);
    case SETTING_STRING:
        *(const char **)setting->value = g_intern_string(text);
        return *text || fail(error, ERROR_INVALID, "%s needs a value", setting->name);
    case SETTING_LIST:
        extend_list(setting->value, text, is_first);
        return true;
    }
    g_assert_not_reached();
}

/* In a URL, or in libpq's other form. */
static bool has_password(const char *value)
{
    return g_regex_match_simple("://[^/@:]*:[^/@]+@|\\bpassword\\s*=", value, G_REGEX_RAW, 0);
}

static bool apply_line(Source *source, char *line, size_t number, GError **error)
{
    if (!*line || *line == '#' || *line == ';')
        return true;
    /* Text copied from a web page has these, and in a path one would name another folder. */
    if (strstr(line, "\u00a0"))
        return fail(error, ERROR_INVALID, "it has a no-break space; type a plain one");
    char *equals = strchr(line, '=');
    if (!equals)
        return fail(error, ERROR_INVALID, "expected `key = value`");
    *equals = '\0';
    const Setting *setting = find_setting(source->tables, g_strstrip(line));
    if (!setting || setting->is_not_in_file)
        return source->skips_unknown || fail(error, ERROR_INVALID, "unknown key `%s`", line);
    if (setting->type != SETTING_LIST && g_ptr_array_find(source->seen, setting, NULL))
        return fail(error, ERROR_INVALID, "%s is set twice", setting->name);
    char *value = g_strstrip(equals + 1);
    if (strstr(value, " #") || strstr(value, "\t#") || *value == '"' || *value == '\'')
        return fail(error, ERROR_INVALID, "write the value with no quotes and no comment after it");
    if (source->is_public && (setting->is_secret || has_password(value)))
        return fail(error, ERROR_INVALID,
                    "%s holds a secret, and everyone can read this file; give it as a variable",
                    setting->name);
    g_autofree char *place =
        source->path ? g_strdup_printf("%s: line %zu", source->path, number) : NULL;
    return set_value(source, setting, value, place, error);
}

static bool apply_text(Source *source, const char *text, size_t size, GError **error)
{
    g_auto(GStrv) lines = text_lines(text, size, error);
    if (!lines)
        return false;
    for (size_t i = 0; lines[i]; i++)
        if (!apply_line(source, g_strstrip(lines[i]), i + 1, error))
            return fail_prefix(error, "line %zu", i + 1);
    return true;
}

bool config_apply_text(const Setting *const *tables, const char *path, const char *text,
                       size_t size, bool is_public, GError **error)
{
    g_auto(Source) source = {tables, g_ptr_array_new(), .is_public = is_public, .path = path};
    return apply_text(&source, text, size, error);
}

static const char *named_config_path(char **argv)
{
    const char *path = g_getenv("SPACE_CONFIG");
    for (char **argument = argv + 1; *argument; argument++) {
        if (g_str_equal(*argument, "--config") && argument[1])
            path = argument[1];
        else if (g_str_has_prefix(*argument, "--config="))
            path = strchr(*argument, '=') + 1;
    }
    return path;
}

static bool apply_file(const Setting *const *tables, const char *named_path, GError **error)
{
    const char *path = named_path ? named_path : CONFIG_DEFAULT_PATH;
    if (!named_path && !file_exists(path))
        return true;
    size_t size = 0;
    g_autofree char *text = file_read(path, CONFIG_FILE_MAX, &size, error);
    struct stat status;
    bool is_public =
        stat(path, &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & S_IROTH);
    return text && (config_apply_text(tables, path, text, size, is_public, error) ||
                    fail_prefix(error, "%s", path));
}

static bool apply_environment(const Setting *const *tables, GError **error)
{
    g_auto(Source) source = {tables, g_ptr_array_new()};
    FOR_EACH_SETTING(setting, tables)
    {
        g_autofree char *suffix = g_strdelimit(g_ascii_strup(setting->name, -1), "-", '_');
        g_autofree char *variable = g_strconcat("SPACE_", suffix, NULL);
        const char *text = g_getenv(variable);
        if (text && *text && !set_value(&source, setting, text, variable, error))
            return fail_prefix(error, "%s", variable);
    }
    return true;
}

const char *config_peek(const char *name)
{
    const char *value = NULL;
    const Setting table[] = {{name, SETTING_STRING, (void *)&value}, {0}};
    g_auto(Source) source = {(const Setting *const[]){table, NULL}, g_ptr_array_new(), true};
    const char *path = g_getenv("SPACE_CONFIG");
    size_t size = 0;
    g_autofree char *text =
        file_read(path ? path : CONFIG_DEFAULT_PATH, CONFIG_FILE_MAX, &size, NULL);
    if (text)
        apply_text(&source, text, size, NULL);
    apply_environment(source.tables, NULL);
    return value;
}

static bool apply_flags(const Setting *const *tables, char **argv, GError **error)
{
    g_auto(Source) source = {tables, g_ptr_array_new()};
    for (char **argument = argv + 1; *argument; argument++) {
        if (!g_str_has_prefix(*argument, "--"))
            return fail(error, ERROR_INVALID, "unexpected argument `%s`", *argument);
        const char *equals = strchr(*argument, '=');
        g_autofree char *name = g_strndup(*argument + 2, strcspn(*argument + 2, "="));
        const Setting *setting = find_setting(tables, name);
        if (!setting && !g_str_equal(name, "config"))
            return fail(error, ERROR_INVALID, "unknown flag --%s", name);
        const char *text = "true";
        if (equals)
            text = equals + 1;
        else if (!setting || setting->type != SETTING_BOOL)
            text = *++argument;
        if (!text)
            return fail(error, ERROR_INVALID, "--%s needs a value", name);
        g_autofree char *flag = g_strconcat("--", name, NULL);
        if (setting && !set_value(&source, setting, text, flag, error))
            return false;
    }
    return true;
}

static void print_help(const Setting *const *tables, const char *summary)
{
    static const char *const placeholders[] = {"", " N", " VALUE", " VALUE,..."};
    printf("%s\n\nOptions:\n  --config FILE\n      Read settings from FILE (default: %s)\n",
           summary, CONFIG_DEFAULT_PATH);
    FOR_EACH_SETTING(setting, tables)
    {
        printf("  --%s%s\n      %s", setting->name, placeholders[setting->type], setting->help);
        if (setting->type == SETTING_INT)
            printf(" (default: %" PRId64 ")", *(int64_t *)setting->value);
        else if (setting->type == SETTING_STRING && *(const char **)setting->value)
            printf(" (default: %s)", *(const char **)setting->value);
        putchar('\n');
    }
}

bool config_load(const Setting *const *tables, const char *summary, char **argv, GError **error)
{
    if (g_strv_contains((const char *const *)argv, "--help") ||
        g_strv_contains((const char *const *)argv, "-h")) {
        print_help(tables, summary);
        exit(EXIT_SUCCESS);
    }
    if (!origins)
        origins = g_array_new(FALSE, FALSE, sizeof(Origin));
    return apply_file(tables, named_config_path(argv), error) && apply_environment(tables, error) &&
           apply_flags(tables, argv, error);
}

bool config_blame(GError **error, const char *name)
{
    if (!error || !*error || !origins)
        return false;
    g_auto(GStrv) parts = g_strsplit((*error)->message, "`", 3);
    const char *quoted = g_strv_length(parts) == 3 ? parts[1] : NULL;
    const char *place = NULL;
    for (guint i = 0; i < origins->len; i++) {
        const Origin *origin = &g_array_index(origins, Origin, i);
        if (g_str_equal(origin->name, name) &&
            (origin->is_first || (quoted && strstr(origin->text, quoted))))
            place = origin->place;
    }
    if (place && !g_str_has_prefix((*error)->message, place))
        error_prefix(error, "%s", place);
    return false;
}
