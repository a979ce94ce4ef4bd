#include "base/cleanup.h"
#include "base/socket.h"
#include "base/thread.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/attach_socket.h"
#include "client/names.h"
#include "http/tunnel.h"

#include <netdb.h>
#include <netinet/tcp.h>

/* A token lasts five minutes. */
#define SESSION_USE_TIME MINUTES(4)

/* Lives as long as the process, like the threads that use it. */
typedef struct {
    Client *client;
    char *sandbox_id;
    int port;
    int listener;
    GMutex lock; /* for `client`'s requests, and the two below */
    json_t *session;
    int64_t session_time;
} Forward;

typedef struct {
    Forward *forward;
    Stream *stream;
} Visitor;

static char *address;

static json_t *current_session(Forward *forward, GError **error)
{
    SCOPE_LOCK(&forward->lock);
    if (!forward->session || clock_now() - forward->session_time > SESSION_USE_TIME) {
        g_autofree char *path = client_path("/v1/sandboxes/%s/port-sessions", forward->sandbox_id);
        auto_json json_t *request = json_pack("{si,ss}", "port", forward->port, "protocol", "tcp");
        json_decref(forward->session);
        forward->session_time = clock_now();
        forward->session = client_call(forward->client, "POST", path, request, error);
    }
    return json_deep_copy(forward->session);
}

static bool carry(const Visitor *visitor, GError **error)
{
    auto_json json_t *session = current_session(visitor->forward, error);
    const char *id = json_get_string(session, "id");
    if (!id)
        return session && fail(error, ERROR_PROTOCOL, "the server named no session");
    const char *token = json_get_string(json_object_get(session, "attach"), "token");
    g_auto(AttachSocket) attached = {0};
    return attach_socket_open(visitor->forward->client, id, token, "?half_close=true", &attached,
                              error) &&
           tunnel_run(attached.socket, visitor->stream, TUNNEL_CLIENT, error);
}

static void *serve_visitor(void *data)
{
    g_autofree Visitor *visitor = data;
    g_autoptr(GError) error = NULL;
    if (!carry(visitor, &error))
        output_error(error);
    stream_free(visitor->stream);
    return NULL;
}

static void *accept_visitors(void *data)
{
    Forward *forward = data;
    for (int fd; (fd = socket_accept(forward->listener)) >= 0;) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        Visitor *visitor = g_new(Visitor, 1);
        *visitor = (Visitor){forward, stream_new(fd)};
        if (!thread_start("visitor", serve_visitor, visitor, NULL))
            serve_visitor(visitor);
    }
    return NULL;
}

static int listen_on(const char *host, const char *port, GError **error)
{
    struct addrinfo hints = {AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    if (getaddrinfo(host, port, &hints, &found) != 0) {
        error_set(error, ERROR_INVALID, "\"%s\" is not an IP address", host);
        return -1;
    }
    auto_fd int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool listens =
        (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
         bind(fd, found->ai_addr, found->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0) ||
        fail_errno(error, "cannot listen on port %s of %s", port, host);
    freeaddrinfo(found);
    return listens ? g_steal_fd(&fd) : -1;
}

static void announce(const char *host, const Forward *forward)
{
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    char port[NI_MAXSERV] = "";
    getsockname(forward->listener, (struct sockaddr *)&bound, &size);
    getnameinfo((struct sockaddr *)&bound, size, NULL, 0, port, sizeof port, NI_NUMERICSERV);
    g_autofree char *line = g_strdup_printf(strchr(host, ':') ? "[%s]:%s -> %d" : "%s:%s -> %d",
                                            host, port, forward->port);
    output_line(line);
}

static bool start_forward(Client *client, const char *sandbox_id, const char *pair, GError **error)
{
    const char *colon = strchr(pair, ':');
    g_autofree char *local = colon == pair ? g_strdup("0") : g_strndup(pair, strcspn(pair, ":"));
    int port = 0;
    if (!usage_parse_port(colon ? colon + 1 : pair, &port, error) ||
        (!g_str_equal(local, "0") && !usage_parse_port(local, &(int){0}, error)))
        return false;
    const char *host = address ? address : "127.0.0.1";
    int listener = listen_on(host, local, error);
    if (listener < 0)
        return false;
    Forward *forward = g_new(Forward, 1);
    *forward = (Forward){client_copy(client), g_strdup(sandbox_id), port, listener};
    g_mutex_init(&forward->lock);
    announce(host, forward);
    return thread_start("listener", accept_visitors, forward, error);
}

static bool forward_ports(Client *client, char **arguments, GError **error)
{
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    auto_json json_t *sandbox = id ? client_get_sandbox(client, id, error) : NULL;
    if (!sandbox)
        return false;
    for (char **pair = arguments + 1; *pair; pair++)
        if (!start_forward(client, id, *pair, error))
            return false;
    for (;;)
        pause();
}

int verb_port_forward(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_TEXT("address", 0, &address, "IP", "Listen here (default: 127.0.0.1)"),
        {0},
    };
    const Usage usage = {
        "SANDBOX [LOCAL:]PORT...",
        "Joins local TCP ports to a sandbox's, until Ctrl-C. :PORT picks a free one.", 2,
        ANY_NUMBER, OPTION_TABLES(options)};
    return usage_run(&usage, argv, forward_ports);
}
