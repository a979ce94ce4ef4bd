/* `docker commit`: an image of a container's disk and settings. */
#include "docker/build_job.h"
#include "docker/container/container.h"
#include "docker/container/mounts.h"
#include "docker/members.h"
#include "docker/native.h"
#include "docker/routes.h"

/* NULL with no error if the image is to have no name. */
static char *read_name(const DockerCall *call, GError **error)
{
    g_autofree char *repository = docker_query(call, "repo");
    g_autofree char *tag = docker_query(call, "tag");
    g_autofree char *text = repository ? g_strjoin(":", repository, tag, NULL) : NULL;
    return text ? image_name_normalize(text, error) : NULL;
}

static json_t *merge_config(const ContainerSpec *spec, json_t *given)
{
    json_t *config = json_copy(spec->config_json);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (given, key, value)
        if (member_is_set(given, key))
            json_object_set(config, key, value);
    return config;
}

static char *make_image(const DockerCall *call, const Container *container, const char *template,
                        GError **error)
{
    auto_json json_t *config = merge_config(container->spec, call->body);
    g_auto(GStrv) lines = docker_query_all(call, "changes");
    g_autofree char *changes = *lines ? g_strjoinv("\n", lines) : NULL;
    return native_operate(call->client, "POST", container->sandbox_id, ":commit",
                          json_pack("{s:s}", "template", template), error)
               ? image_amend(call->client, template, config, changes, error)
               : NULL;
}

/* Docker leaves binds out of an image. Here a bound file, often a credential, is on the disk. */
static bool check_no_bound_file(const Container *container, GError **error)
{
    for (size_t i = 0; i < json_array_size(container->spec->mounts); i++) {
        Mount mount = mount_at(container->spec->mounts, i);
        if (mount.is_file)
            return fail(error, ERROR_INVALID,
                        "the image would hold a copy of the file that is bound at %s; bind its "
                        "directory instead",
                        mount.target);
    }
    return true;
}

static bool commit(DockerCall *call, GError **error)
{
    g_autofree char *text = docker_query(call, "container");
    g_autoptr(Container) container = container_find(text ? text : "", error);
    g_autofree char *name =
        container && check_no_bound_file(container, error) ? read_name(call, error) : NULL;
    g_autofree char *template =
        !container || *error ? NULL : image_template_new(call->client, error);
    if (!template)
        return false;
    g_autofree char *id = make_image(call, container, template, error);
    if (!id) {
        g_autofree char *path = client_path(TEMPLATES_PATH "/%s", template);
        client_do(call->client, "DELETE", path, NULL, NULL);
        return false;
    }
    if (!build_job_name(call->client, template, (const char *[]){name, NULL}, error))
        return false;
    container_event(container, "commit", NULL);
    return docker_respond(call, 201, json_pack("{s:s}", "Id", id));
}

const DockerRoute docker_commit_routes[] = {
    {"POST", "/commit", commit, DOCKER_JSON},
    {0},
};
