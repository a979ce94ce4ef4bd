#include "docker/server.h"

#include "base/cleanup.h"
#include "base/socket.h"
#include "client/folder.h"
#include "docker/build.h"
#include "docker/clients.h"
#include "docker/container/lifecycle.h"
#include "docker/denials.h"
#include "docker/events.h"
#include "docker/image_pull.h"
#include "docker/image_routes.h"
#include "docker/routes.h"
#include "docker/system.h"
#include "docker/volume.h"

#include <sys/stat.h>
#include <sys/un.h>

#define MAX_BODY_SIZE (8 << 20)
#define MAX_CONNECTIONS 8192

static const DockerRoute *const tables[] = {
    docker_system_routes, docker_image_routes,   docker_pull_routes,    docker_build_routes,
    docker_create_routes, docker_inspect_routes, docker_action_routes,  docker_attach_routes,
    docker_exec_routes,   docker_archive_routes, docker_commit_routes,  docker_monitor_routes,
    docker_event_routes,  docker_volume_routes,  docker_network_routes,
};

static const char *skip_version(const char *path)
{
    size_t length = g_str_has_prefix(path, "/v") ? strspn(path + 2, "0123456789.") : 0;
    return length && path[2 + length] == '/' ? path + 2 + length : path;
}

static bool route_matches(const DockerRoute *route, const char *method, const char *path,
                          char **ret_name)
{
    if (!g_str_equal(route->method, g_str_equal(method, "HEAD") ? "GET" : method))
        return false;
    const char *star = strchr(route->path, '*');
    if (!star)
        return g_str_equal(route->path, path);
    size_t before = (size_t)(star - route->path);
    size_t fixed = strlen(route->path) - 1;
    if (strlen(path) <= fixed || strncmp(path, route->path, before) != 0 ||
        !g_str_has_suffix(path, star + 1))
        return false;
    *ret_name = g_strndup(path + before, strlen(path) - fixed);
    return true;
}

static const DockerRoute *find_route(const HttpHead *request, char **ret_name, GError **error)
{
    g_autofree char *whole = g_uri_unescape_string(request->target, NULL);
    if (!whole || !g_utf8_validate(whole, -1, NULL)) {
        error_set(error, ERROR_INVALID, "the URL has a bad escape, or is not UTF-8");
        return NULL;
    }
    g_autofree char *escaped = http_request_path(request);
    g_autofree char *path = g_uri_unescape_string(skip_version(escaped), NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        for (const DockerRoute *route = tables[i]; route->method; route++)
            if (route_matches(route, request->method, path, ret_name))
                return route;
    error_set(error, ERROR_NOT_FOUND, "page not found: space does not serve %s %s", request->method,
              path);
    return NULL;
}

static json_t *read_body(HttpExchange *http, GError **error)
{
    g_autoptr(GBytes) bytes = http_read_all(http, MAX_BODY_SIZE, error);
    if (!bytes)
        return NULL;
    size_t size = g_bytes_get_size(bytes);
    auto_json json_t *body =
        size ? json_parse_untrusted(g_bytes_get_data(bytes, NULL), size, error) : json_null();
    if (json_is_null(body))
        return json_object();
    if (body && !json_is_object(body))
        error_set(error, ERROR_INVALID, "the body must be a JSON object");
    return json_is_object(body) ? g_steal_pointer(&body) : NULL;
}

/* The socket's mode says the same, but only from a moment after it is made. */
static bool check_peer(const HttpExchange *http, GError **error)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return (getsockopt(stream_fd(http->stream), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
            (peer.uid == geteuid() || peer.uid == 0)) ||
           fail(error, ERROR_FORBIDDEN, "this socket serves only the user who ran `space docker`");
}

static void handle(HttpExchange *http, void *settings)
{
    http_header_set(http->response, "Api-Version", DOCKER_API_VERSION);
    http_header_set(http->response, "Ostype", "linux");
    http_header_set(http->response, "Docker-Experimental", "false");
    g_autoptr(GError) error = NULL;
    g_autofree char *name = NULL;
    const DockerRoute *route =
        check_peer(http, &error) ? find_route(http->request, &name, &error) : NULL;
    auto_json json_t *body = route && route->flags & DOCKER_JSON ? read_body(http, &error) : NULL;
    g_autoptr(PooledClient) client = docker_client_take();
    DockerCall call = {http, client, settings, name, body};
    if (route && !error)
        route->handle(&call, &error);
    if (error && !http->has_responded)
        docker_respond_error(&call, error);
}

static bool check_vacant(const char *path, GError **error)
{
    struct stat found;
    if (strlen(path) >= sizeof((struct sockaddr_un){0}).sun_path)
        return fail(error, ERROR_INVALID, "%s is too long a path for a socket", path);
    if (lstat(path, &found) < 0)
        return true;
    if (!S_ISSOCK(found.st_mode))
        return fail(error, ERROR_CONFLICT, "%s exists, and is not a socket", path);
    auto_fd int other = socket_connect_unix(path, NULL);
    return (other < 0 && found.st_uid == geteuid()) ||
           fail(error, ERROR_CONFLICT, "%s is in use; choose another with --socket", path);
}

int docker_listen(const char *path, GError **error)
{
    return check_vacant(path, error) ? socket_listen_unix(path, 0600, error) : -1;
}

bool docker_prepare(Client *client, const DockerSettings *settings, GError **error)
{
    folder_allow_many_descriptors();
    docker_clients_init(client);
    return denials_watch(client, settings, error) && containers_adopt(client, settings, error);
}

void docker_serve(const DockerSettings *settings, int listener)
{
    /* docker-py does not expect a connection in its pool to have been closed. */
    static HttpServer server = {handle, .max_connections = MAX_CONNECTIONS,
                                .idle_timeout = HOURS(24)};
    server.data = (void *)settings;
    http_serve(&server, listener);
}
