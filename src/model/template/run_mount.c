#include "model/template/run_mount.h"

#include "base/tool.h"

#include <string.h>

static const char *const types[] = {[RUN_MOUNT_BIND] = "bind",
                                    [RUN_MOUNT_CACHE] = "cache",
                                    [RUN_MOUNT_TMPFS] = "tmpfs",
                                    [RUN_MOUNT_SECRET] = "secret"};

void run_mount_free(RunMount *mount)
{
    if (mount)
        g_strfreev(mount->fields);
    g_free(mount);
}

/* The value of the last field with one of these names, "" if it has none, or NULL. Those fields
 * lose their names, so that whatever keeps its name in the end is unknown. */
static const char *take(RunMount *mount, const char *const *names)
{
    const char *value = NULL;
    for (char **field = mount->fields; *field; field++) {
        size_t length = strcspn(*field, "=");
        g_autofree char *name = g_ascii_strdown(*field, (gssize)length);
        if (!g_strv_contains(names, name))
            continue;
        value = *field + length + ((*field)[length] == '=');
        **field = '\0';
    }
    return value;
}

static const char *take_text(RunMount *mount, const char *const *names)
{
    const char *value = take(mount, names);
    return value && *value ? value : NULL;
}

/* This and the next leave *ret alone if there is no such field. */
static bool take_flag(RunMount *mount, const char *const *names, bool *ret, GError **error)
{
    const char *given = take(mount, names);
    if (!given)
        return true;
    g_autofree char *value = g_ascii_strdown(given, -1);
    *ret = g_strv_contains(ARGV("", "true", "1"), value);
    return *ret || g_strv_contains(ARGV("false", "0"), value) ||
           fail(error, ERROR_INVALID, "`%s` must be true or false", names[0]);
}

static bool take_number(RunMount *mount, const char *name, unsigned base, int64_t max, int64_t *ret,
                        GError **error)
{
    const char *value = take(mount, ARGV(name));
    return !value || g_ascii_string_to_signed(value, base, 0, max, ret, NULL) ||
           fail(error, ERROR_INVALID, "`%s` must be %s number", name, base == 8 ? "an octal" : "a");
}

static bool take_size(RunMount *mount, GError **error)
{
    static const char units[] = "kmg";
    const char *value = take(mount, ARGV("size"));
    if (!value)
        return true;
    char *rest = NULL;
    mount->size = g_ascii_strtoll(value, &rest, 10);
    const char *unit = *rest ? strchr(units, g_ascii_tolower(*rest)) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    if (!g_regex_match_simple("^[0-9]+([kmg]i?)?b?\\z", value, G_REGEX_CASELESS, 0) ||
        mount->size > INT64_MAX >> shift)
        return fail(error, ERROR_INVALID, "`size` must be a size, such as 64m");
    mount->size <<= shift;
    return true;
}

static bool take_owner_and_mode(RunMount *mount, int64_t default_mode, GError **error)
{
    mount->mode = default_mode;
    return take_number(mount, "uid", 10, UINT32_MAX - 1, &mount->uid, error) &&
           take_number(mount, "gid", 10, UINT32_MAX - 1, &mount->gid, error) &&
           take_number(mount, "mode", 8, 07777, &mount->mode, error);
}

static bool read_secret(RunMount *mount, GError **error)
{
    mount->id = take_text(mount, ARGV("id", "source", "src"));
    mount->env = take_text(mount, ARGV("env"));
    if (!mount->id && mount->target)
        mount->id = strrchr(mount->target, '/') ? strrchr(mount->target, '/') + 1 : mount->target;
    if (!mount->id)
        return fail(error, ERROR_INVALID, "a secret needs an `id` or a `target`");
    return take_flag(mount, ARGV("required"), &mount->is_required, error) &&
           take_owner_and_mode(mount, 0400, error);
}

static bool read_folder(RunMount *mount, GError **error)
{
    if (!mount->target)
        return fail(error, ERROR_INVALID, "it needs a `target`");
    if (mount->type == RUN_MOUNT_TMPFS)
        return take_size(mount, error);
    mount->from = take_text(mount, ARGV("from"));
    mount->source = take_text(mount, ARGV("source", "src")) ?: "/";
    if (mount->type == RUN_MOUNT_BIND)
        return true;
    mount->id = take_text(mount, ARGV("id")) ?: mount->target;
    /* Each command has a copy of its own, which is as good as any of these. */
    return (g_strv_contains(ARGV("shared", "private", "locked"),
                            take(mount, ARGV("sharing")) ?: "shared") ||
            fail(error, ERROR_INVALID, "`sharing` must be shared, private or locked")) &&
           take_owner_and_mode(mount, 0755, error);
}

static bool read_fields(RunMount *mount, GError **error)
{
    const char *type = take(mount, ARGV("type")) ?: "bind";
    while (mount->type < G_N_ELEMENTS(types) && g_ascii_strcasecmp(type, types[mount->type]) != 0)
        mount->type++;
    if (mount->type == G_N_ELEMENTS(types))
        return fail(error, ERROR_INVALID,
                    "the type `%.40s` is not supported; use bind, cache, secret or tmpfs", type);
    mount->target = take_text(mount, ARGV("target", "dst", "destination"));
    bool is_writable = mount->type != RUN_MOUNT_BIND;
    if (!take_flag(mount, ARGV("rw", "readwrite"), &is_writable, error))
        return false;
    mount->is_read_only = !is_writable;
    if (!take_flag(mount, ARGV("ro", "readonly"), &mount->is_read_only, error) ||
        !(mount->type == RUN_MOUNT_SECRET ? read_secret(mount, error) : read_folder(mount, error)))
        return false;
    for (char **field = mount->fields; *field; field++)
        if (**field)
            return fail(error, ERROR_INVALID, "a %s mount has no `%.*s`", types[mount->type],
                        (int)MIN(strcspn(*field, "="), 40), *field);
    return true;
}

RunMount *run_mount_parse(const char *text, GError **error)
{
    g_autoptr(RunMount) mount = g_new0(RunMount, 1);
    mount->fields = g_strsplit(text, ",", 0);
    return read_fields(mount, error) || fail_prefix(error, "--mount") ? g_steal_pointer(&mount)
                                                                      : NULL;
}
