#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/endpoint.h"

static gboolean as_json;

static const GOptionEntry options[] = {
    OPTION_FLAG("json", 0, &as_json, "Print them as a JSON object"),
    {0},
};

/* The settings are of use even while the server is down, so a failure here is none. */
static void mention_base(Client *client)
{
    g_autoptr(GError) miss = NULL;
    auto_json json_t *base = client_call(client, "GET", "/v1/templates/base", NULL, &miss);
    if (base ? json_array_size(json_object_get(base, "variants")) == 0
             : error_is(miss, ERROR_NOT_FOUND))
        output_note("E2B's template `base` is the seed here, which has no Node or compiler; "
                    "`space template base` builds the full one");
}

static bool print_settings(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    g_autofree char *url = NULL;
    g_autofree char *token = NULL;
    if (!endpoint_find(&url, &token, error))
        return false;
    auto_json json_t *settings =
        json_pack("{s:o, s:o, s:o, s:o}", "E2B_API_URL", json_text(client_url(client)),
                  "E2B_SANDBOX_URL", json_text(client_url(client)), "E2B_VOLUME_API_URL",
                  json_text(client_url(client)), "E2B_API_KEY", json_text(token));
    if (as_json) {
        output_json(settings);
        return true;
    }
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (settings, name, value) {
        g_autofree char *quoted = g_shell_quote(json_string_value(value));
        g_autofree char *line = g_strdup_printf("export %s=%s", name, quoted);
        output_line(line);
    }
    mention_base(client);
    return true;
}

int verb_env(char **argv)
{
    const Usage usage = {"",
                         "Prints the settings that point E2B's SDKs at this server, with your API "
                         "key. Use it as: eval \"$(space env)\"",
                         0, 0, OPTION_TABLES(options)};
    return usage_run(&usage, argv, print_settings);
}
