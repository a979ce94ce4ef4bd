#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

#define PATH "/v1/api-keys"

static struct {
    char *role, *user, *organization;
} given;

static bool add(Client *client, const char *name, GError **error)
{
    auto_json json_t *request = json_object();
    if (!usage_set_text(request, "name", name, error) ||
        !usage_set_text(request, "role", given.role, error) ||
        !usage_set_text(request, "user", given.user, error) ||
        !usage_set_text(request, "organization", given.organization, error))
        return false;
    auto_json json_t *key = client_call(client, "POST", PATH, request, error);
    if (key && listing_style.as_json)
        output_json(key);
    else
        output_line(json_get_string(key, "token"));
    return key != NULL;
}

static bool list(Client *client, GError **error)
{
    static const Column columns[] = {
        {"ID", "id"},
        {"NAME", "name"},
        {"ROLE", "role"},
        {"ORGANIZATION", "organization"},
        {"USER", "user"},
        {"CREATED", "created_at", cell_age},
        {0},
    };
    return usage_list(client, PATH, columns, error);
}

static bool revoke_key(Client *client, const char *name, GError **error)
{
    static const NameKind kind = {"API key", "key_", "id", "name"};
    g_autofree char *id = names_find(client, &kind, PATH, name, error);
    g_autofree char *path = id ? client_path(PATH "/%s", id) : NULL;
    return path && client_do(client, "DELETE", path, NULL, error);
}

static bool manage(Client *client, char **arguments, GError **error)
{
    const char *word = arguments[0];
    const char *name = arguments[1];
    if (g_str_equal(word, "add") && name)
        return add(client, name, error);
    if (given.role || given.user || given.organization)
        return fail(error, ERROR_INVALID, "--role, --user and --org go with `add NAME`");
    if (g_str_equal(word, "rm") && name)
        return revoke_key(client, name, error);
    return g_str_equal(word, "ls") && !name ? list(client, error)
                                            : fail(error, ERROR_INVALID, "see `space key --help`");
}

int verb_key(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_TEXT("role", 0, &given.role, "ROLE", "viewer, member (default), admin or operator"),
        OPTION_TEXT("user", 0, &given.user, "NAME", "Its user, who is made if new (default: you)"),
        OPTION_TEXT("org", 0, &given.organization, "NAME",
                    "Its organization, which is made if new (default: yours)"),
        {0},
    };
    const Usage usage = {"add NAME | ls | rm NAME",
                         "Manages API keys. `add` prints the key, which cannot be shown again.", 1,
                         2, OPTION_TABLES(options, listing_options)};
    return usage_run(&usage, argv, manage);
}
