#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

static gboolean makes_public, closes, keeps_host;
static char *landing_path;

static bool list(Client *client, const char *id, GError **error)
{
    static const Column columns[] = {
        {"PORT", "port"},
        {"STATE", "desired_state"},
        {"VISIBILITY", "visibility"},
        {"URL", "url"},
        {0},
    };
    g_autofree char *path = client_path("/v1/sandboxes/%s/ports", id);
    auto_json json_t *answer = client_call(client, "GET", path, NULL, error);
    if (answer)
        output_listing(&listing_style, columns, json_object_get(answer, "exposures"));
    return answer != NULL;
}

static json_t *post(Client *client, const char *id, const char *port, const char *action,
                    const json_t *request, GError **error)
{
    g_autofree char *path = client_path("/v1/sandboxes/%s/ports/%s/%s", id, port, action);
    return client_call(client, "POST", path, request, error);
}

static bool change(Client *client, const char *id, const char *port, GError **error)
{
    auto_json json_t *opening = json_pack("{ss*,ss*}", "visibility", makes_public ? "public" : NULL,
                                          "host_header", keeps_host ? "preview" : NULL);
    auto_json json_t *request = json_object();
    if (!usage_set_text(request, "path", landing_path, error))
        return false;
    auto_json json_t *answer = NULL;
    if ((makes_public || keeps_host) && !(answer = post(client, id, port, "open", opening, error)))
        return false;
    if (!makes_public) {
        json_decref(answer);
        answer = post(client, id, port, closes ? "close" : "tickets", request, error);
    }
    const json_t *exposure = json_object_get(answer, "exposure");
    if (answer && listing_style.as_json)
        output_json(exposure ? exposure : answer);
    else if (!closes)
        output_line(json_get_string(exposure ? exposure : answer, "url"));
    return answer != NULL;
}

static bool preview(Client *client, char **arguments, GError **error)
{
    int modes = makes_public + closes + (landing_path != NULL);
    if (modes > (arguments[1] ? 1 : 0))
        return fail(error, ERROR_INVALID,
                    "give a port, and only one of --public, --close and --path");
    if (keeps_host && (closes || !arguments[1]))
        return fail(error, ERROR_INVALID, "--keep-host needs a port, and does not go with --close");
    if (arguments[1] && !usage_parse_port(arguments[1], &(int){0}, error))
        return false;
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    return id && (arguments[1] ? change(client, id, arguments[1], error) : list(client, id, error));
}

int verb_preview(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_TEXT("path", 0, &landing_path, "PATH", "Where the link leads (default: /)"),
        OPTION_FLAG("public", 0, &makes_public, "Let everybody in, and print the lasting address"),
        OPTION_FLAG("keep-host", 0, &keeps_host,
                    "Let the guest see the preview's Host, not localhost"),
        OPTION_FLAG("close", 0, &closes, "Shut out the public, and all who came by a link"),
        {0},
    };
    const Usage usage = {"SANDBOX [PORT]",
                         "Prints a link that lets one browser in to a port. With no port, lists "
                         "those that have been opened or closed.",
                         1, 2, OPTION_TABLES(options, listing_options)};
    return usage_run(&usage, argv, preview);
}
