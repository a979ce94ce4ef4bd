#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

#define PATH "/v1/organizations"

static struct {
    char *max_sandboxes, *max_snapshots, *max_vcpus, *max_memory_mib, *max_stored_mib;
    char *requests_per_second;
    gboolean is_forced;
} given;

static const Column columns[] = {
    {"ID", "id"},
    {"NAME", "name"},
    {"STATE", "state"},
    {"USERS", "user_count"},
    {"SANDBOXES", "sandbox_count"},
    {"MAX", "max_sandboxes"},
    {"SNAPSHOTS", "snapshot_count"},
    {"MAX", "max_snapshots"},
    {"VCPUS", "vcpus"},
    {"MAX", "max_vcpus"},
    {"MEMORY/MIB", "memory_mib"},
    {"MAX", "max_memory_mib"},
    {"STORED/MIB", "stored_mib"},
    {"MAX", "max_stored_mib"},
    {"REQUESTS/S", "requests_per_second"},
    {0},
};

static bool add_limit(json_t *request, const char *member, const char *text, GError **error)
{
    gint64 number = 0;
    if (!text)
        return true;
    if (g_str_equal(text, "default"))
        return json_object_set_new(request, member, json_null()) == 0;
    return g_ascii_string_to_signed(text, 10, 0, INT32_MAX, &number, NULL)
               ? json_object_set_new(request, member, json_integer(number)) == 0
               : fail(error, ERROR_INVALID, "a limit is a number or `default`, not \"%s\"", text);
}

static char *find_path(Client *client, const char *name, GError **error)
{
    static const NameKind kind = {"organization", "org_", "id", "name"};
    g_autofree char *id = names_find(client, &kind, PATH, name, error);
    return id ? client_path(PATH "/%s", id) : NULL;
}

static json_t *set_limits(Client *client, const char *name, const json_t *request, GError **error)
{
    g_autofree char *path = find_path(client, name, error);
    return path ? client_call(client, "PATCH", path, request, error) : NULL;
}

static bool delete_organization(Client *client, const char *name, GError **error)
{
    g_autofree char *path = find_path(client, name, error);
    if (!path)
        return false;
    g_autofree char *target = g_strconcat(path, given.is_forced ? "?force=true" : NULL, NULL);
    return client_do(client, "DELETE", target, NULL, error);
}

static json_t *act(Client *client, char **arguments, json_t *request, GError **error)
{
    const char *word = arguments[0];
    const char *name = arguments[1];
    bool has_limits = json_object_size(request) > 0;
    if (g_str_equal(word, "ls") && !name && !has_limits)
        return client_list(client, PATH, error);
    if (g_str_equal(word, "set") && name && has_limits)
        return json_pack("[o]", set_limits(client, name, request, error));
    if (g_str_equal(word, "add") && name)
        return usage_set_text(request, "name", name, error)
                   ? json_pack("[o]", client_call(client, "POST", PATH, request, error))
                   : NULL;
    error_set(error, ERROR_INVALID, "see `space org --help`");
    return NULL;
}

static bool manage(Client *client, char **arguments, GError **error)
{
    auto_json json_t *request = json_object();
    if (!add_limit(request, "max_sandboxes", given.max_sandboxes, error) ||
        !add_limit(request, "max_snapshots", given.max_snapshots, error) ||
        !add_limit(request, "max_vcpus", given.max_vcpus, error) ||
        !add_limit(request, "max_memory_mib", given.max_memory_mib, error) ||
        !add_limit(request, "max_stored_mib", given.max_stored_mib, error) ||
        !add_limit(request, "requests_per_second", given.requests_per_second, error))
        return false;
    if (g_str_equal(arguments[0], "rm") && arguments[1] && json_object_size(request) == 0)
        return delete_organization(client, arguments[1], error);
    if (given.is_forced)
        return fail(error, ERROR_INVALID, "--force goes with `space org rm NAME`");
    auto_json json_t *organizations = act(client, arguments, request, error);
    if (organizations)
        output_listing(&listing_style, columns, organizations);
    return organizations != NULL;
}

int verb_org(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_TEXT("max-sandboxes", 0, &given.max_sandboxes, "N", "Sandboxes, in any state"),
        OPTION_TEXT("max-snapshots", 0, &given.max_snapshots, "N", "Checkpoints"),
        OPTION_TEXT("max-vcpus", 0, &given.max_vcpus, "N", "vCPUs of running and paused sandboxes"),
        OPTION_TEXT("max-memory-mib", 0, &given.max_memory_mib, "N", "Their memory"),
        OPTION_TEXT("max-stored-mib", 0, &given.max_stored_mib, "N",
                    "Sandboxes, checkpoints, volumes and templates on disk"),
        OPTION_TEXT("requests-per-second", 0, &given.requests_per_second, "N",
                    "Requests with its API keys"),
        OPTION_FLAG("force", 0, &given.is_forced, "With rm: delete all that it has, too"),
        {0},
    };
    const Usage usage = {"add NAME | ls | set NAME | rm NAME",
                         "Manages organizations and their limits. `default` takes a limit back.", 1,
                         2, OPTION_TABLES(options, listing_options)};
    return usage_run(&usage, argv, manage);
}
