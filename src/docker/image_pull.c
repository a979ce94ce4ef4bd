#include "docker/image_pull.h"

#include "base/tool.h"
#include "client/template/image_archive.h"
#include "client/template/logins.h"
#include "docker/build_context.h"
#include "docker/build_job.h"
#include "docker/events.h"
#include "docker/image.h"
#include "model/template/image_reference.h"
#include "model/template/manifest.h"

#include <string.h>

typedef struct {
    DockerCall *call;
    const ImageReference *reference;
    bool shows_progress;
    int line_count;
} Pull;

/* Takes `status`. */
static bool say(Pull *pull, json_t *status, GError **error)
{
    auto_json json_t *line = json_pack("{s:o}", "status", status);
    DockerCall *call = pull->call;
    if (!pull->shows_progress)
        return true;
    return (call->http->has_responded ||
            docker_stream_line(call,
                               json_pack("{s:s+, s:s}", "status", "Pulling from ",
                                         pull->reference->repository, "id",
                                         pull->reference->version),
                               error)) &&
           docker_stream_line(call, g_steal_pointer(&line), error);
}

/* The first line only repeats the name. Without it, an image that is not there gets its 404. */
static bool show_line(const char *message, G_GNUC_UNUSED bool is_output, void *data, GError **error)
{
    Pull *pull = data;
    return pull->line_count++ == 0 || say(pull, json_string(message), error);
}

static void reword(GError **error, const GError *cause, const char *name)
{
    static const char prefix[] = "origin: ";
    const char *message = cause->message;
    if (strncmp(message, prefix, strlen(prefix)) == 0)
        message += strlen(prefix);
    if (g_str_has_suffix(message, "no such image"))
        error_set(error, ERROR_NOT_FOUND, "manifest for %s not found: %s", name, message);
    else
        error_set(error, error_code(cause), "%s", message);
}

bool image_pull(DockerCall *call, const char *image, json_t *logins, bool shows_progress,
                GError **error)
{
    ImageReference reference;
    g_autofree char *name = image_name_normalize(image, error);
    if (!name || !image_reference_parse(image, &reference, error))
        return false;
    g_autoptr(DockerImage) before = image_find(call->client, name, NULL);
    auto_json json_t *request =
        json_pack("{s:{s:{s:{s:s}}}, s:O}", "recipe", "origin", "from_image", "reference", image,
                  "registry_credentials", logins);
    Pull pull = {call, &reference, shows_progress};
    g_autoptr(GError) cause = NULL;
    g_autofree char *id =
        build_job_perform(call, &(BuildJob){request, ARGV(name), show_line, &pull}, &cause);
    if (!id) {
        reword(error, cause, name);
        return false;
    }
    docker_event("image", "pull", name, json_pack("{s:s}", "name", name));
    bool is_same = before && g_str_equal(before->id, id);
    return say(&pull,
               json_sprintf("Status: %s for %s",
                            is_same ? "Image is up to date" : "Downloaded newer image", name),
               error);
}

bool image_check_platform(const DockerCall *call, GError **error)
{
    g_autofree char *platform = docker_query(call, "platform");
    return image_platform_check(platform ?: "", error);
}

static bool create_image(DockerCall *call, GError **error)
{
    g_autofree char *repository = docker_query(call, "fromImage");
    g_autofree char *tag = docker_query(call, "tag");
    if (!repository)
        return fail(error, ERROR_INVALID,
                    "space cannot import a filesystem; build it with `FROM scratch` and ADD");
    ImageReference reference;
    if (!image_check_platform(call, error) || !image_reference_parse(repository, &reference, error))
        return false;
    /* `tag` may be a digest, and takes the place of any in `fromImage`. */
    g_autofree char *image = tag ? g_strconcat(reference.registry, "/", reference.repository,
                                               strchr(tag, ':') ? "@" : ":", tag, NULL)
                                 : g_strdup(repository);
    auto_json json_t *auth = build_job_read_header(call, "X-Registry-Auth");
    auto_json json_t *logins = json_pack("[o*]", login_from_docker(reference.registry, auth));
    GError *failure = NULL;
    image_pull(call, image, logins, true, &failure);
    return build_job_end_stream(call, failure, error);
}

static bool load_image(json_t *origin, const json_t *given, void *data, GError **error)
{
    DockerCall *call = data;
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (size_t i = 0; i <= json_array_size(given); i++)
        g_ptr_array_add(names, (char *)json_string_value(json_array_get(given, i)));
    auto_json json_t *request = json_pack("{s:{s:O}}", "recipe", "origin", origin);
    BuildJob job = {request, (const char *const *)names->pdata};
    g_autofree char *id = build_job_perform(call, &job, error);
    if (!id)
        return false;
    docker_event("image", "load", id, json_pack("{s:s}", "name", id));
    bool is_sent =
        given || docker_stream_line(
                     call, json_pack("{s:s++}", "stream", "Loaded image ID: ", id, "\n"), error);
    for (const char *const *name = job.names; is_sent && *name; name++)
        is_sent = docker_stream_line(
            call, json_pack("{s:s++}", "stream", "Loaded image: ", *name, "\n"), error);
    return is_sent;
}

static bool load_images(DockerCall *call, GError **error)
{
    g_autoptr(Spool) spool = build_context_spool_body(call, error);
    if (!spool)
        return false;
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", spool->fd);
    GError *failure = NULL;
    if (!image_archive_upload_each(call->client, path, load_image, call, &failure))
        error_prefix(&failure, "cannot load the archive");
    return build_job_end_stream(call, failure, error);
}

static bool log_in(DockerCall *call, GError **error)
{
    const char *address = json_get_string(call->body, "serveraddress");
    g_autofree char *registry = image_registry_name(address && *address ? address : DOCKER_HUB);
    auto_json json_t *login = login_from_docker(registry, call->body);
    if (!login)
        return fail(error, ERROR_INVALID, "a login needs a username and a password");
    auto_json json_t *result =
        client_call(call->client, "POST", "/admin/api/v1/registry-credentials:check", login, error);
    if (result && !json_get_bool(result, "valid"))
        return fail(error, ERROR_UNAUTHORIZED, "unauthorized: %s refuses the credentials",
                    registry);
    return result && docker_respond(
                         call, 200,
                         json_pack("{s:s, s:s}", "Status", "Login Succeeded", "IdentityToken", ""));
}

const DockerRoute docker_pull_routes[] = {
    {"POST", "/images/create", create_image},
    {"POST", "/images/load", load_images},
    {"POST", "/auth", log_in, DOCKER_JSON},
    {0},
};
