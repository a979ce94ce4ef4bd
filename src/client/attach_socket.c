#include "client/attach_socket.h"

#include "http/client.h"

#define REFUSAL_TIMEOUT SECONDS(10)
/* The server may have to wake the sandbox first. */
#define HANDSHAKE_TIMEOUT MINUTES(5)
#define MAX_REFUSAL_SIZE 65536

void attach_socket_done(AttachSocket *attached)
{
    websocket_free(attached->socket);
    stream_free(attached->stream);
}

static bool fail_refused(Stream *stream, const HttpHead *refusal, GError **error)
{
    HttpBody body = http_body_of_response(stream, refusal, "GET");
    g_autoptr(GBytes) bytes =
        http_body_read_all(&body, MAX_REFUSAL_SIZE, deadline_in(REFUSAL_TIMEOUT), NULL);
    size_t size = 0;
    const char *text = bytes ? g_bytes_get_data(bytes, &size) : "";
    g_clear_error(error);
    return client_fail_response(refusal->status, text, size, error);
}

bool attach_socket_open(const Client *client, const char *session_id, const char *token,
                        const char *query, AttachSocket *ret, GError **error)
{
    g_autofree char *path = client_path("/v1/sessions/%s/attach", session_id);
    g_autofree char *route = g_strconcat(path, query, NULL);
    return attach_socket_open_route(client, route, token, ret, error);
}

bool attach_socket_open_route(const Client *client, const char *route, const char *token,
                              AttachSocket *ret, GError **error)
{
    g_autofree char *url = g_strconcat(client_url(client), route, NULL);
    g_autoptr(HttpHead) request = http_request_for_url("GET", url, error);
    ret->stream = request ? transport_connect(client_url(client), error) : NULL;
    if (!ret->stream)
        return false;
    g_autofree char *authorization =
        g_strconcat("Bearer ", token ? token : client_key(client), NULL);
    http_header_add(request, "Authorization", authorization);
    g_autoptr(HttpHead) refusal = NULL;
    ret->socket =
        websocket_connect(ret->stream, request, deadline_in(HANDSHAKE_TIMEOUT), &refusal, error);
    return refusal ? fail_refused(ret->stream, refusal, error) : ret->socket != NULL;
}
