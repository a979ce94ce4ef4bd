/* `docker cp`: a container's files, whether or not it runs. */
#include "base/cleanup.h"
#include "client/copy.h"
#include "docker/container/guest.h"
#include "docker/container/repack.h"
#include "docker/native.h"
#include "docker/routes.h"

/* Bits of Go's FileMode. */
#define GO_DIRECTORY (INT64_C(1) << 31)
#define GO_SYMLINK (INT64_C(1) << 27)
#define GO_IRREGULAR (INT64_C(1) << 19)

typedef bool (*FileAction)(DockerCall *call, const Container *container, const char *path,
                           GError **error);

static bool act_while_down(DockerCall *call, Container *container, const char *path, FileAction act,
                           GError **error)
{
    bool is_done =
        container_check_present(container, error) && guest_wake(call->client, container, error) &&
        guest_serve_binds(call->client, container, error) && act(call, container, path, error);
    g_ptr_array_set_size(container->folders, 0);
    return is_done;
}

/* One that is not up cannot start meanwhile, as in Docker. */
static bool act_on_files(DockerCall *call, FileAction act, GError **error)
{
    g_autofree char *given = docker_query(call, "path");
    if (!given)
        return fail(error, ERROR_INVALID, "bad parameter: path cannot be empty");
    g_autofree char *path = g_strconcat(*given == '/' ? "" : "/", given, NULL);
    g_autoptr(Container) container = container_find(call->name, error);
    if (!container)
        return false;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&container->transition);
    if (!container_state_is_up(&container->state))
        return act_while_down(call, container, path, act, error);
    g_clear_pointer(&locker, g_mutex_locker_free);
    return container_check_running(container, error) && act(call, container, path, error);
}

/* "dir/" and "dir/." follow a link, and must be directories. */
static bool means_directory(const char *path)
{
    return g_str_has_suffix(path, "/") || copy_means_contents(path);
}

static json_t *stat_path(const DockerCall *call, const Container *container, const char *path,
                         bool follows, GError **error)
{
    g_autoptr(GError) cause = NULL;
    auto_json json_t *entry = native_stat(call->client, container->sandbox_id, path, &cause);
    const char *target = json_get_string(entry, "resolved_path");
    if (follows && target)
        return stat_path(call, container, target, false, error);
    if (error_is(cause, ERROR_NOT_FOUND))
        error_set(error, ERROR_NOT_FOUND, "Could not find the file %s in container %s", path,
                  call->name);
    else if (cause)
        g_propagate_error(error, g_steal_pointer(&cause));
    return g_steal_pointer(&entry);
}

static bool is_of_type(const json_t *entry, const char *type)
{
    return g_strcmp0(json_get_string(entry, "file_type"), type) == 0;
}

static void set_stat_header(DockerCall *call, const char *name, const json_t *entry)
{
    int64_t mode = json_get_int(entry, "mode") & 0777;
    if (is_of_type(entry, "directory"))
        mode |= GO_DIRECTORY;
    else if (!is_of_type(entry, "file"))
        mode |= is_of_type(entry, "symlink") ? GO_SYMLINK : GO_IRREGULAR;
    const char *target =
        json_get_string(entry, "resolved_path") ?: json_get_string(entry, "symlink_target");
    auto_json json_t *stat =
        json_pack("{s:s, s:I, s:I, s:o, s:s}", "name", name, "size",
                  json_get_int(entry, "size_bytes"), "mode", mode, "mtime",
                  docker_time(docker_time_parse(json_get_string(entry, "modified_at"))),
                  "linkTarget", target ? target : "");
    g_autofree char *text = json_format(stat);
    g_autofree char *encoded = g_base64_encode((guchar *)text, strlen(text));
    http_header_set(call->http->response, "X-Docker-Container-Path-Stat", encoded);
}

static bool send_bytes(const void *bytes, size_t size, void *data)
{
    HttpExchange *http = data;
    return (http->has_responded ||
            http_respond_start(http, 200, "application/x-tar", HTTP_SIZE_CHUNKED, NULL)) &&
           http_write(http, bytes, size, NULL);
}

static bool send_archive(DockerCall *call, const Container *container, const char *path,
                         GError **error)
{
    auto_json json_t *entry = stat_path(call, container, path, means_directory(path), error);
    if (!entry)
        return false;
    bool is_directory = is_of_type(entry, "directory");
    if (means_directory(path) && !is_directory)
        return fail(error, ERROR_INVALID, "%s is not a directory", path);
    g_autofree char *clean = g_canonicalize_filename(path, "/");
    g_autofree char *name = copy_means_contents(path) ? g_strdup(".") : g_path_get_basename(clean);
    set_stat_header(call, name, entry);
    if (g_str_equal(call->http->request->method, "HEAD")) {
        http_respond(call->http, 200, "application/x-tar", "", 0);
        return true;
    }
    Repacking repacking = {g_str_equal(name, "/") ? "." : name, is_directory, send_bytes,
                           call->http};
    return copy_stream_out(&(Copy){call->client, container->sandbox_id, "root", path}, repack,
                           &repacking, error) &&
           http_respond_end(call->http, error);
}

static ssize_t read_body(void *buffer, size_t size, void *http, GError **error)
{
    return http_read(http, buffer, size, error);
}

static bool take_archive(DockerCall *call, const Container *container, const char *path,
                         GError **error)
{
    auto_json json_t *entry = stat_path(call, container, path, true, error);
    if (!entry)
        return false;
    if (!is_of_type(entry, "directory"))
        return fail(error, ERROR_INVALID, "extraction point is not a directory");
    const char *user = docker_query_flag(call, "copyUIDGID") ? spec_user(container->spec) : "root";
    g_autofree char *route =
        copy_tar_path(&(Copy){call->client, container->sandbox_id, user}, path, "");
    auto_json json_t *answer =
        client_send(call->client,
                    &(ClientRequest){"PUT", route, .upload = read_body, .data = call->http}, error);
    return answer && docker_respond_empty(call, 200);
}

static bool get_archive(DockerCall *call, GError **error)
{
    return act_on_files(call, send_archive, error);
}

static bool put_archive(DockerCall *call, GError **error)
{
    return act_on_files(call, take_archive, error);
}

const DockerRoute docker_archive_routes[] = {
    {"GET", "/containers/*/archive", get_archive},
    {"PUT", "/containers/*/archive", put_archive},
    {0},
};
