#include "cli/common/terminal.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/endpoint.h"

#include <stdlib.h>

#define KEY_MAX 1024

static gboolean allows_plain_http;

static const GOptionEntry options[] = {
    OPTION_FLAG(
        "allow-plain-http", 0, &allows_plain_http,
        "Take an http:// address of another machine, so that the key travels in clear text"),
    {0},
};

static bool check_url(const char *url, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_NONE, NULL);
    if (!uri || !g_uri_get_host(uri) || g_uri_get_userinfo(uri) || g_uri_get_query(uri) ||
        g_uri_get_fragment(uri))
        return fail(error, ERROR_INVALID,
                    "give only the server's address; the key comes from the standard input");
    return g_str_equal(g_uri_get_scheme(uri), "https") ||
           endpoint_is_loopback(g_uri_get_host(uri)) || allows_plain_http ||
           fail(error, ERROR_INVALID,
                "the key would cross the network in clear text: use https://, or pass "
                "--allow-plain-http");
}

static bool log_in(char **arguments, GError **error)
{
    g_autofree char *url = endpoint_parse_url(arguments[0], error);
    g_autofree char *key =
        url && check_url(url, error) ? terminal_read_secret("API key", KEY_MAX, error) : NULL;
    g_autoptr(Client) client = key ? client_new_for(url, key, error) : NULL;
    if (!client || !client_check(client, error) || !endpoint_keep_login(url, key, error))
        return false;
    g_autofree char *path = endpoint_login_path();
    output_note("logged in to %s; the key is in %s", url, path);
    const char *variable = endpoint_login_override();
    if (variable)
        output_note("%s is set, and wins over the login", variable);
    return true;
}

static bool log_out(G_GNUC_UNUSED char **arguments, GError **error)
{
    return endpoint_forget_login(error);
}

static int run(const Usage *usage, char **argv, bool (*act)(char **, GError **))
{
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) arguments = usage_parse(usage, argv, &error);
    if (arguments && act(arguments, &error))
        return EXIT_SUCCESS;
    output_error(error);
    return arguments ? EXIT_FAILURE : EXIT_USAGE;
}

int verb_login(char **argv)
{
    const Usage usage = {"URL",
                         "Makes a server the one that your commands and the Python SDK use. It "
                         "asks for an API key, or reads one from the standard input, and tries it.",
                         1, 1, OPTION_TABLES(options)};
    return run(&usage, argv, log_in);
}

int verb_logout(char **argv)
{
    const Usage usage = {"", "Forgets the server and the key of `space login`. The key stays valid "
                             "until it is revoked."};
    return run(&usage, argv, log_out);
}
