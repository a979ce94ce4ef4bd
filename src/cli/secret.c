#include "cli/common/terminal.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"
#include "model/network/credential_rule.h"

#include <stdio.h>
#include <unistd.h>

static struct {
    char **hosts;
    char *scope, *sandbox, *rate_limit;
    gboolean goes_to_forks;
} given;

static bool add_value(json_t *request, GError **error)
{
    g_autofree char *value = terminal_read_secret("value", CREDENTIAL_VALUE_MAX_SIZE, error);
    return value && usage_set_text(request, "value", value, error);
}

static bool add_hosts(json_t *request, GError **error)
{
    if (!given.hosts)
        return fail(error, ERROR_INVALID, "say with --host where the secret may be sent");
    g_autofree char *joined = g_strjoinv(",", given.hosts);
    g_auto(GStrv) names = g_strsplit(joined, ",", -1);
    json_t *hosts = json_array();
    for (char **name = names; *name; name++)
        json_array_append_new(hosts, json_text(g_strstrip(*name)));
    return json_object_set_new(request, "allowed_hosts", hosts) == 0;
}

static bool add_rate_limit(json_t *request, GError **error)
{
    if (!given.rate_limit)
        return true;
    g_auto(GStrv) halves = g_strsplit(given.rate_limit, "/", 2);
    gint64 requests = 0;
    if (g_strv_length(halves) != 2 ||
        !g_ascii_string_to_signed(halves[0], 10, 1, INT32_MAX, &requests, NULL))
        return fail(error, ERROR_INVALID, "--rate-limit takes REQUESTS/TIME, such as 100/1m");
    json_t *limit = json_pack("{s:I}", "requests", (json_int_t)requests);
    json_object_set_new(request, "rate_limit", limit);
    g_autofree char *period =
        g_strconcat(g_ascii_isalpha(halves[1][0]) ? "1" : "", halves[1], NULL);
    return usage_set_duration(limit, "per", period, error);
}

static bool add(Client *client, char **arguments, GError **error)
{
    g_autofree char *sandbox_id =
        given.sandbox ? names_find_sandbox(client, given.sandbox, error) : NULL;
    auto_json json_t *request =
        json_pack("{s:o*}", "copy_to_forks", given.goes_to_forks ? json_true() : NULL);
    if ((given.sandbox && !sandbox_id) || !usage_set_text(request, "name", arguments[0], error) ||
        !usage_set_text(request, "scope", given.scope, error) ||
        !usage_set_text(request, "sandbox_id", sandbox_id, error) || !add_hosts(request, error) ||
        !add_rate_limit(request, error) || !add_value(request, error))
        return false;
    auto_json json_t *stored = client_call(client, "POST", "/v1/credentials", request, error);
    output_line(json_get_string(stored, "credential_reference_id"));
    return stored != NULL;
}

static char *cell_rate(const json_t *limit)
{
    const char *period = json_get_string(limit, "per");
    return g_strdup_printf("%" PRId64 "/%s", json_get_int(limit, "requests"), period ? period : "");
}

static bool list(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    static const Column columns[] = {
        {"ID", "credential_reference_id"},
        {"NAME", "name"},
        {"SCOPE", "scope"},
        {"HOSTS", "allowed_hosts", cell_command},
        {"RATE LIMIT", "rate_limit", cell_rate},
        {"CHANGED", "updated_at", cell_age},
        {0},
    };
    return usage_list(client, "/v1/credentials", columns, error);
}

/* Sends `request`, with a value added unless it is NULL, to the secret that `name` stands for. */
static bool change(Client *client, const char *name, json_t *request, GError **error)
{
    static const NameKind kind = {"secret", "", "credential_reference_id", "name"};
    g_autofree char *id = names_find(client, &kind, "/v1/credentials", name, error);
    if (!id || (request && !add_value(request, error)))
        return false;
    g_autofree char *path =
        client_path(request ? "/v1/credentials/%s:rotate" : "/v1/credentials/%s", id);
    if (!client_do(client, request ? "POST" : "DELETE", path, request, error))
        return false;
    output_line(name);
    return true;
}

static bool rotate(Client *client, char **arguments, GError **error)
{
    auto_json json_t *request = json_object();
    return change(client, arguments[0], request, error);
}

static bool remove_secret(Client *client, char **arguments, GError **error)
{
    return change(client, arguments[0], NULL, error);
}

static bool rotate_master_key(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    auto_json json_t *result = client_call(client, "POST", "/v1/master-key:rotate", NULL, error);
    if (!result)
        return false;
    output_line(json_get_string(result, "key_id"));
    output_note("%" PRId64 " values were sealed again with the first key of the key file%s",
                json_get_int(result, "resealed"),
                json_get_bool(result, "is_new") ? ", which is new" : "");
    output_note("only backups of the database still need the other keys");
    return true;
}

static bool manage(Client *client, char **arguments, GError **error)
{
    static const struct {
        const char *word;
        VerbAction act;
        guint argument_count;
    } actions[] = {{"add", add, 1},
                   {"ls", list, 0},
                   {"rm", remove_secret, 1},
                   {"rotate", rotate, 1},
                   {"rotate-master-key", rotate_master_key, 0}};
    bool describes =
        given.hosts || given.scope || given.sandbox || given.rate_limit || given.goes_to_forks;
    if (describes && !g_str_equal(arguments[0], "add"))
        return fail(error, ERROR_INVALID,
                    "hosts, scope and rate limit are fixed when a secret is added");
    for (size_t i = 0; i < G_N_ELEMENTS(actions); i++)
        if (g_str_equal(actions[i].word, arguments[0]) &&
            actions[i].argument_count == g_strv_length(arguments + 1))
            return actions[i].act(client, arguments + 1, error);
    return fail(error, ERROR_INVALID, "see `space secret --help`");
}

int verb_secret(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_LIST("host", 0, &given.hosts, "HOST", "A host or *.domain that it may be sent to"),
        OPTION_TEXT("scope", 0, &given.scope, "SCOPE", "organization (default) or user"),
        OPTION_TEXT("sandbox", 0, &given.sandbox, "SANDBOX", "Store it for this sandbox alone"),
        OPTION_FLAG("copy-to-forks", 0, &given.goes_to_forks,
                    "With --sandbox: copy it to the forks that you make"),
        OPTION_TEXT("rate-limit", 0, &given.rate_limit, "N/TIME",
                    "Such as 100/1m, for all sandboxes together"),
        {0},
    };
    const Usage usage = {"add NAME | ls | rotate NAME | rm NAME | rotate-master-key",
                         "Manages the secrets that gateways add to requests. Values come from the "
                         "standard input, and cannot be read back.",
                         1, 2, OPTION_TABLES(options, listing_options)};
    return usage_run(&usage, argv, manage);
}
