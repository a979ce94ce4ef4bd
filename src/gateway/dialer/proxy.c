#include "gateway/dialer/proxy.h"

#include "http/client.h"

#include <fcntl.h>
#include <string.h>

static char *origin;        /* the URL without its user */
static char *authorization; /* a whole header line, or "" */
static bool resolves;

bool proxy_set(const char *url, bool resolves_names, GError **error)
{
    resolves = resolves_names;
    if (!url)
        return !resolves || fail(error, ERROR_INVALID, "egress-proxy-resolves needs egress-proxy");
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_NONE, NULL);
    if (!uri || !g_str_equal(g_uri_get_scheme(uri), "http") || !g_uri_get_host(uri) ||
        !g_uri_get_host(uri)[0])
        return fail(error, ERROR_INVALID, "egress-proxy must be http://[USER:PASSWORD@]HOST:PORT");
    origin = g_uri_join(G_URI_FLAGS_NONE, "http", NULL, g_uri_get_host(uri), g_uri_get_port(uri),
                        "/", NULL, NULL);
    const char *user = g_uri_get_userinfo(uri);
    g_autofree char *encoded = user ? g_base64_encode((const uint8_t *)user, strlen(user)) : NULL;
    authorization = user ? g_strdup_printf("Proxy-Authorization: Basic %s\r\n", encoded) : "";
    return true;
}

bool proxy_is_set(void)
{
    return origin;
}

bool proxy_resolves_names(void)
{
    return resolves;
}

/* Byte by byte, because what follows the head is the server's, and must stay in the socket. */
static HttpHead *read_answer(Stream *stream, Deadline deadline, GError **error)
{
    g_autoptr(GString) head = g_string_new(NULL);
    while (head->len < HTTP_MAX_HEAD_SIZE &&
           (head->len < 4 || memcmp(head->str + head->len - 4, "\r\n\r\n", 4) != 0)) {
        char byte = 0;
        if (!stream_read_exact(stream, &byte, 1, deadline, error))
            return NULL;
        g_string_append_c(head, byte);
    }
    return http_response_parse(head->str, head->len, error);
}

static bool open_tunnel(Stream *stream, const char *host, int port, Deadline deadline,
                        GError **error)
{
    g_autofree char *target = strchr(host, ':') ? g_strdup_printf("[%s]:%d", host, port)
                                                : g_strdup_printf("%s:%d", host, port);
    g_autofree char *request =
        g_strdup_printf("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", target, target, authorization);
    g_autoptr(HttpHead) answer = stream_write(stream, request, strlen(request), deadline, error)
                                     ? read_answer(stream, deadline, error)
                                     : NULL;
    return answer && (answer->status / 100 == 2 ||
                      fail(error, ERROR_UNAVAILABLE, "it answered %d", answer->status));
}

int proxy_connect(const char *host, int port, Deadline deadline, GError **error)
{
    g_autoptr(Stream) stream = http_connect(origin, deadline, error);
    int fd = -1;
    if (stream && open_tunnel(stream, host, port, deadline, error) &&
        (fd = fcntl(stream_fd(stream), F_DUPFD_CLOEXEC, 0)) < 0)
        error_set_errno(error, "cannot keep the tunnel");
    if (fd < 0)
        error_prefix(error, "the upstream proxy");
    return fd;
}
