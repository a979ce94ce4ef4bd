#include "model/network/profile.h"

#include "base/embedded.h"
#include "base/text_lines.h"
#include "model/network/credential_rule.h"
#include "model/network/destination.h"

#include <string.h>

extern const EmbeddedFile profile_files[];

static bool is_bare_name(const char *text)
{
    return credential_name_is_valid(text) && !strchr(text, '.');
}

bool profile_is_name(const char *text)
{
    g_autofree char *name = g_strndup(text, strcspn(text, ":"));
    const char *rest = text + strlen(name);
    return is_bare_name(name) &&
           (!rest[0] || strspn(rest + 1, "abcdefghijklmnopqrstuvwxyz") == strlen(rest + 1)) &&
           !g_str_equal(rest, ":");
}

static json_t *whole_hosts(const json_t *entries)
{
    json_t *hosts = json_array();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *host = json_deep_copy(json_array_get(entries, i));
        for (const char *const *key = (const char *const[]){ACTION_RULE_MEMBERS, NULL}; *key; key++)
            json_object_del(host, *key);
        json_array_add_once(hosts, host);
    }
    return hosts;
}

static void add_profiles(json_t *profiles, json_t *more)
{
    const char *name = NULL;
    json_t *entries = NULL;
    json_object_foreach (more, name, entries) {
        g_autofree char *twin = g_strconcat(name, PROFILE_WRITE, NULL);
        json_object_set(profiles, name, entries);
        if (is_bare_name(name) && !json_object_get(more, twin))
            json_object_set_new(profiles, twin, whole_hosts(entries));
    }
}

json_t *profiles_shipped(void)
{
    auto_json json_t *shipped = json_parse(profile_files[0].data, profile_files[0].size, NULL);
    json_t *profiles = json_object();
    add_profiles(profiles, shipped);
    return profiles;
}

bool profiles_add_text(json_t *profiles, const char *text, GError **error)
{
    g_auto(GStrv) halves = g_strsplit(text, "=", 2);
    const char *name = halves[0] ? g_strstrip(halves[0]) : "";
    if (!is_bare_name(name) || !halves[1])
        return fail(error, ERROR_INVALID, "`%.64s` is not NAME=DESTINATION DESTINATION ...", text);
    g_auto(GStrv) words = g_strsplit_set(halves[1], " \t", -1);
    g_autoptr(GPtrArray) list = destinations_new();
    for (char **word = words; *word; word++)
        if (**word && !destinations_add_texts(list, (char *[]){*word, NULL}, error))
            return false;
    auto_json json_t *more = json_pack("{s:o}", name, destinations_to_json(list));
    add_profiles(profiles, more);
    return list->len > 0 || fail(error, ERROR_INVALID, "the profile `%s` is empty", name);
}

static bool normalize(const char *name, json_t *entries, GError **error)
{
    if (!profile_is_name(name) || (!is_bare_name(name) && !g_str_has_suffix(name, PROFILE_WRITE)))
        return fail(error, ERROR_INVALID,
                    "`%.64s`: a profile's name has only letters, digits, `_` and `-`", name);
    if (json_array_size(entries) == 0)
        return fail(error, ERROR_SHAPE, "`%s` must be a list of one or more destinations", name);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        g_autoptr(Destination) entry = destination_from_json(json_array_get(entries, i), error);
        if (!entry)
            return fail_prefix(error, "%s[%zu]", name, i);
        json_array_set_new(entries, i, destination_to_json(entry));
    }
    return true;
}

bool profiles_add_file(json_t *profiles, const char *path, GError **error)
{
    auto_json json_t *more = text_file_read_object(path, error);
    const char *name = NULL;
    json_t *entries = NULL;
    json_object_foreach (more, name, entries)
        if (!normalize(name, entries, error))
            return fail_prefix(error, "%s", path);
    add_profiles(profiles, more);
    return more;
}

json_t *profile_expand(const json_t *profiles, const char *name, bool is_in_allow, GError **error)
{
    bool keeps_rules = g_str_has_suffix(name, PROFILE_RULES);
    g_autofree char *key =
        g_strndup(name, strlen(name) - (keeps_rules ? strlen(PROFILE_RULES) : 0));
    const json_t *entries = json_object_get(profiles, key);
    if (entries)
        return keeps_rules || is_in_allow ? json_deep_copy(entries) : whole_hosts(entries);
    error_set(error, ERROR_INVALID, "there is no profile `%.64s`%s", name,
              strchr(name, ':') ? "; a name may end in " PROFILE_WRITE " or " PROFILE_RULES : "");
    return NULL;
}

char *profile_shipped_for(const char *host)
{
    auto_json json_t *profiles = profiles_shipped();
    const char *name = NULL;
    json_t *entries = NULL;
    json_object_foreach (profiles, name, entries)
        for (size_t i = 0; is_bare_name(name) && i < json_array_size(entries); i++)
            if (g_strcmp0(json_get_string(json_array_get(entries, i), "domain"), host) == 0)
                return g_strdup(name);
    return NULL;
}
