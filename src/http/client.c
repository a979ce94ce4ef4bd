#include "http/client.h"

#include "base/socket.h"
#include "http/tls.h"

static bool is_https(GUri *uri)
{
    return g_str_equal(g_uri_get_scheme(uri), "https");
}

static GUri *parse_url(const char *url, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    if (uri && g_uri_get_host(uri) && (is_https(uri) || g_str_equal(g_uri_get_scheme(uri), "http")))
        return g_steal_pointer(&uri);
    error_set(error, ERROR_INVALID, "\"%s\" is not an http or https URL", url);
    return NULL;
}

static bool secure(Stream *stream, const char *host, const char *pinned_path, Deadline deadline,
                   GError **error)
{
    g_autoptr(SSL_CTX) context = tls_client_context_new(pinned_path, error);
    if (!context || !pinned_path)
        return context && tls_connect(stream, context, host, deadline, error);
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    g_autoptr(SSL) ssl = SSL_new(context);
    SSL_set_connect_state(ssl);
    return tls_handshake(stream, ssl, deadline, error);
}

Stream *http_connect_pinned(const char *url, const char *certificate_path, Deadline deadline,
                            GError **error)
{
    g_autoptr(GUri) uri = parse_url(url, error);
    if (!uri)
        return NULL;
    int default_port = is_https(uri) ? 443 : 80;
    int port = g_uri_get_port(uri) > 0 ? g_uri_get_port(uri) : default_port;
    int fd = socket_connect_host(g_uri_get_host(uri), port, deadline, DEADLINE_NEVER, error);
    g_autoptr(Stream) stream = fd < 0 ? NULL : stream_new(fd);
    if (stream && is_https(uri) &&
        !secure(stream, g_uri_get_host(uri), certificate_path, deadline, error))
        return NULL;
    return g_steal_pointer(&stream);
}

Stream *http_connect(const char *url, Deadline deadline, GError **error)
{
    return http_connect_pinned(url, NULL, deadline, error);
}

HttpHead *http_request_for_url(const char *method, const char *url, GError **error)
{
    g_autoptr(GUri) uri = parse_url(url, error);
    if (!uri)
        return NULL;
    const char *path = *g_uri_get_path(uri) ? g_uri_get_path(uri) : "/";
    const char *query = g_uri_get_query(uri);
    g_autofree char *target = g_strconcat(path, query ? "?" : NULL, query, NULL);
    g_autofree char *authority = g_uri_join(G_URI_FLAGS_ENCODED, NULL, NULL, g_uri_get_host(uri),
                                            g_uri_get_port(uri), "", NULL, NULL);
    HttpHead *request = http_request_new(method, target);
    http_header_add(request, "Host", authority + strlen("//"));
    return request;
}

HttpHead *http_call(Stream *stream, HttpHead *request, const void *body, size_t size,
                    Deadline deadline, GError **error)
{
    request->body_size = body ? (int64_t)size : HTTP_SIZE_ABSENT;
    g_autoptr(GString) out = g_string_new(NULL);
    if (!http_head_format(request, out, error))
        return NULL;
    if (body)
        g_string_append_len(out, body, (gssize)size);
    if (!stream_write(stream, out->str, out->len, deadline, error))
        return NULL;
    while (deadline_poll_ms(deadline) != 0) {
        g_autoptr(HttpHead) response = http_response_read(stream, deadline, error);
        if (!response || response->status >= 200 || response->status == 101)
            return g_steal_pointer(&response);
    }
    error_set(error, ERROR_TIMEOUT, "timed out waiting for the response");
    return NULL;
}
