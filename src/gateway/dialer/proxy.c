#include "gateway/dialer/proxy.h"

#include "http/client.h"
#include "model/network/upstream_proxy.h"

#include <fcntl.h>
#include <string.h>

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
    g_autoptr(HttpHead) request = http_request_new("CONNECT", target);
    http_header_add(request, "Host", target);
    if (upstream_proxy()->authorization)
        http_header_add(request, "Proxy-Authorization", upstream_proxy()->authorization);
    g_autoptr(GString) head = g_string_new(NULL);
    bool is_sent = http_head_format(request, head, error) &&
                   stream_write(stream, head->str, head->len, deadline, error);
    g_autoptr(HttpHead) answer = is_sent ? read_answer(stream, deadline, error) : NULL;
    return answer && (answer->status / 100 == 2 ||
                      fail(error, ERROR_UNAVAILABLE, "it answered %d", answer->status));
}

int proxy_connect(const char *host, int port, Deadline deadline, GError **error)
{
    g_autoptr(Stream) stream = http_connect(upstream_proxy()->origin, deadline, error);
    int fd = -1;
    if (stream && open_tunnel(stream, host, port, deadline, error) &&
        (fd = fcntl(stream_fd(stream), F_DUPFD_CLOEXEC, 0)) < 0)
        error_set_errno(error, "cannot keep the tunnel");
    if (fd < 0)
        error_prefix(error, "the upstream proxy");
    return fd;
}
