#include "base/cleanup.h"
#include "base/socket.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/attach_socket.h"
#include "client/names.h"
#include "http/tunnel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

/* A token lasts five minutes. */
#define SESSION_USE_TIME MINUTES(4)

/* Lives as long as the process, like the threads that use it. */
typedef struct {
    Client *client;
    char *sandbox_id;
    int port;
    GMutex lock; /* for `client`'s requests, and the two below */
    json_t *session;
    int64_t session_time;
} Forward;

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

static bool carry(Forward *forward, Stream *visitor, GError **error)
{
    auto_json json_t *session = current_session(forward, error);
    const char *id = json_get_string(session, "id");
    if (!id)
        return session && fail(error, ERROR_PROTOCOL, "the server named no session");
    const char *token = json_get_string(json_object_get(session, "attach"), "token");
    g_auto(AttachSocket) attached = {0};
    return attach_socket_open(forward->client, id, token, "?half_close=true", &attached, error) &&
           tunnel_run(attached.socket, visitor, TUNNEL_CLIENT, error);
}

static void serve_visitor(Stream *visitor, void *forward)
{
    setsockopt(stream_fd(visitor), IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    g_autoptr(GError) error = NULL;
    if (!carry(forward, visitor, &error))
        output_error(error);
}

static char *join_address(const char *host, const char *port)
{
    return g_strdup_printf(strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
}

static void announce(const char *host, int listener, int port)
{
    g_autofree char *reached = socket_local_address(listener);
    g_autofree char *bound = join_address(host, strrchr(reached, ':') + 1);
    g_autofree char *line = g_strdup_printf("%s -> %d", bound, port);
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
    if (!g_hostname_is_ip_address(host))
        return fail(error, ERROR_INVALID, "\"%s\" is not an IP address", host);
    g_autofree char *wanted = join_address(host, local);
    int listener = socket_listen_tcp(wanted, error);
    if (listener < 0)
        return false;
    Forward *forward = g_new(Forward, 1);
    *forward = (Forward){client_copy(client), g_strdup(sandbox_id), port};
    g_mutex_init(&forward->lock);
    announce(host, listener, port);
    return socket_serve(listener, serve_visitor, forward, error);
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
