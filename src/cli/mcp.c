#include "model/mcp.h"
#include "cli/common/egress.h"
#include "cli/common/mcp_bridge.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

static char **sandboxes;
static gboolean keeps, prints_config;

/* Only what the options say: the server has its own defaults, and its own idle policy. */
static json_t *create_settings(Client *client, GError **error)
{
    json_t *create = new_sandbox_request(client, false, error);
    json_object_del(create, "auto_lifecycle");
    if (g_strcmp0(json_get_string(create, "template"), "seed") == 0)
        json_object_del(create, "template");
    if (json_object_size(json_object_get(create, "env")) == 0)
        json_object_del(create, "env");
    return create;
}

/* The server lends them to each sandbox that it makes. */
static bool add_secrets(json_t *settings, GError **error)
{
    auto_json json_t *secrets = json_array();
    const char *name = NULL;
    json_t *hosts = NULL;
    json_object_foreach (egress_secrets_to_lend(), name, hosts) {
        if (prints_config)
            return fail(error, ERROR_INVALID,
                        "this would print $%s; store it first with `space secret add`", name);
        json_t *secret = json_pack("{s:s, s:O}", "name", name, "allowed_hosts", hosts);
        json_array_append_new(secrets, secret);
        json_object_set(settings, "secrets", secrets);
        if (!usage_set_text(secret, "value", g_getenv(name), error))
            return fail_prefix(error, "$%s", name);
    }
    return true;
}

static char *format_settings(Client *client, GError **error)
{
    auto_json json_t *create = create_settings(client, error);
    auto_json json_t *ids = json_array();
    if (!create)
        return NULL;
    for (char **name = sandboxes; name && *name; name++) {
        g_autofree char *id = names_find_sandbox(client, *name, error);
        if (!id)
            return NULL;
        json_array_append_new(ids, json_string(id));
    }
    auto_json json_t *settings =
        json_pack("{s:O*, s:O*, s:o*}", "create", json_object_size(create) ? create : NULL,
                  "sandboxes", sandboxes ? ids : NULL, "keep", keeps ? json_true() : NULL);
    return add_secrets(settings, error) ? json_dumps(settings, JSON_COMPACT | JSON_ENSURE_ASCII)
                                        : NULL;
}

static bool serve(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    g_autofree char *settings = format_settings(client, error);
    if (!settings)
        return false;
    if (!prints_config)
        return mcp_bridge_run(client, settings, error);
    auto_json json_t *config = json_pack(
        "{s:s, s:s+, s:{s:s, s:s}}", "type", "http", "url", client_url(client), "/mcp", "headers",
        "Authorization", "Bearer ${SPACE_API_TOKEN}", MCP_SETTINGS_HEADER, settings);
    output_json(config);
    return true;
}

int verb_mcp(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_LIST("sandbox", 0, &sandboxes, "SANDBOX", "Use this sandbox, and make none"),
        OPTION_FLAG("keep", 0, &keeps, "Keep the sandboxes and checkpoints when the client goes"),
        OPTION_FLAG("print-config", 0, &prints_config, "Print the same set-up for an HTTP client"),
        {0},
    };
    const Usage usage = {"",
                         "Gives an agent a sandbox, as an MCP server on stdin and stdout. No tool "
                         "can change what these options say.",
                         .options = OPTION_TABLES(options, new_sandbox_options, shape_options,
                                                  environment_options, egress_options)};
    return usage_run(&usage, argv, serve);
}
