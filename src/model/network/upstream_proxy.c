#include "model/network/upstream_proxy.h"

#include <string.h>

static const char *url;
static UpstreamProxy proxy;

const Setting upstream_proxy_settings[] = {
    {"egress-proxy", SETTING_STRING, (void *)&url,
     "An HTTP proxy for sandboxes' traffic and image pulls: http://[USER:PASSWORD@]HOST:PORT"},
    {"egress-proxy-resolves", SETTING_BOOL, &proxy.resolves_names,
     "Give the proxy names, not checked addresses; it must then refuse private ones itself"},
    {0},
};

bool upstream_proxy_load(GError **error)
{
    if (!url)
        return !proxy.resolves_names ||
               fail(error, ERROR_INVALID, "egress-proxy-resolves needs egress-proxy");
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_NONE, NULL);
    if (!uri || !g_str_equal(g_uri_get_scheme(uri), "http") || !g_uri_get_host(uri) ||
        !g_uri_get_host(uri)[0])
        return fail(error, ERROR_INVALID, "egress-proxy must be http://[USER:PASSWORD@]HOST:PORT");
    const char *user = g_uri_get_userinfo(uri);
    g_autofree char *encoded = user ? g_base64_encode((const uint8_t *)user, strlen(user)) : NULL;
    int port = g_uri_get_port(uri) > 0 ? g_uri_get_port(uri) : 80;
    g_free(proxy.origin);
    g_free(proxy.authorization);
    proxy.origin =
        g_uri_join(G_URI_FLAGS_NONE, "http", NULL, g_uri_get_host(uri), port, "/", NULL, NULL);
    proxy.authorization = user ? g_strconcat("Basic ", encoded, NULL) : NULL;
    return true;
}

const UpstreamProxy *upstream_proxy(void)
{
    return &proxy;
}
