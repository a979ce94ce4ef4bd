#include "client/project/project.h"

#include "base/file.h"
#include "client/operation.h"

#define KEY(name) "space.project." name
#define SAVE_TRIES 20
#define SAVE_PAUSE MILLISECONDS(100)

void project_free(Project *project)
{
    if (!project)
        return;
    repository_free(project->repository);
    g_free(project->base);
    g_free(project->head);
    g_free(project->applied);
    g_free(project->branch_tip);
    g_free(project->shown);
    g_free(project->staged);
    g_free(project->sandbox_id);
    g_free(project);
}

static void add_objects(const Project *project, json_t *metadata)
{
    json_object_update_new(metadata,
                           json_pack("{ss, ss*, ss*, ss*}", KEY("base"), project->base, KEY("head"),
                                     project->head, KEY("applied"), project->applied,
                                     KEY("branch_tip"), project->branch_tip));
}

bool project_describe(const Project *project, json_t *request, GError **error)
{
    const char *top = project->repository->top;
    json_t *metadata = json_pack("{ss}", KEY("directory"), top);
    if (!metadata)
        return fail(error, ERROR_INVALID, "the path %s is not UTF-8", top);
    json_object_update_missing(metadata, json_object_get(request, "metadata"));
    add_objects(project, metadata);
    json_object_set_new(request, "metadata", metadata);
    json_object_set_new(request, "workdir", json_sprintf("/workspace%s", strrchr(top, '/')));
    return true;
}

static char *mark_path(const Project *project)
{
    return path_join(project->repository->git_dir, "space", project->base);
}

bool project_mark(const Project *project, GError **error)
{
    SCOPE_AS_OWNER(project->repository->user.owner);
    g_autofree char *path = mark_path(project);
    g_autofree char *folder = g_path_get_dirname(path);
    return directory_make(folder, 0777, error) && file_write(path, "", 0, 0666, error);
}

static bool read_object(Project *project, const json_t *metadata, const char *key, char **ret,
                        GError **error)
{
    *ret = g_strdup(json_get_string(metadata, key));
    return !*ret || repository_is_object_id(project->repository, *ret) ||
           fail(error, ERROR_INVALID, "the sandbox's label %s names no object of this repository",
                key);
}

Project *project_open(Client *client, const char *sandbox_id, const char *directory, GError **error)
{
    auto_json json_t *sandbox = client_get_sandbox(client, sandbox_id, error);
    if (!sandbox)
        return NULL;
    const json_t *metadata = json_object_get(sandbox, "metadata");
    const char *origin = json_get_string(metadata, KEY("directory"));
    if (!origin || !json_get_string(metadata, KEY("base"))) {
        error_set(error, ERROR_PRECONDITION, "%s was not made with --project", sandbox_id);
        return NULL;
    }
    g_autoptr(Project) project = g_new0(Project, 1);
    project->client = client;
    project->sandbox_id = g_strdup(sandbox_id);
    project->repository = repository_open(directory ?: origin, error);
    if (!project->repository && !directory)
        error_prefix(error, "if the project has moved, give --project DIR");
    if (!project->repository ||
        !read_object(project, metadata, KEY("base"), &project->base, error) ||
        !read_object(project, metadata, KEY("head"), &project->head, error) ||
        !read_object(project, metadata, KEY("applied"), &project->applied, error) ||
        !read_object(project, metadata, KEY("branch_tip"), &project->branch_tip, error))
        return NULL;
    /* A fork inherits the label, but nobody has read the fork's changes. */
    if (g_strcmp0(json_get_string(metadata, KEY("shown_in")), sandbox_id) == 0)
        project->shown = g_strdup(json_get_string(metadata, KEY("shown")));
    g_autofree char *mark = mark_path(project);
    if (directory || file_exists(mark))
        return g_steal_pointer(&project);
    error_set(error, ERROR_PRECONDITION,
              "the sandbox's project did not come from %s; to use it anyway, give --project DIR",
              origin);
    return NULL;
}

static bool try_to_save(const Project *project, GError **error)
{
    g_autofree char *path = client_path("/v1/sandboxes/%s", project->sandbox_id);
    g_autofree char *etag = NULL;
    auto_json json_t *sandbox =
        client_send(project->client, &(ClientRequest){"GET", path, .ret_etag = &etag}, error);
    if (!sandbox)
        return false;
    json_t *metadata = json_object_get(sandbox, "metadata");
    add_objects(project, metadata);
    json_object_del(metadata, KEY("shown"));
    if (project->shown)
        json_object_update_new(metadata, json_pack("{ss, ss}", KEY("shown"), project->shown,
                                                   KEY("shown_in"), project->sandbox_id));
    auto_json json_t *body = json_pack("{sO*}", "metadata", metadata);
    g_autofree char *condition = etag ? g_strconcat("If-Match: ", etag, NULL) : NULL;
    ClientRequest request = {"PATCH", path, body, .headers = ARGV("Prefer: wait=2", condition)};
    auto_json json_t *accepted = client_send(project->client, &request, error);
    auto_json json_t *operation =
        accepted ? client_operation_wait(project->client, accepted, error) : NULL;
    return operation != NULL;
}

/* The metadata is written whole, so a label that someone sets meanwhile means another try. */
bool project_save(const Project *project, GError **error)
{
    for (int tries = 1; !try_to_save(project, error); tries++) {
        if (tries == SAVE_TRIES || g_strcmp0(error_detail(*error, "header"), "If-Match") != 0)
            return fail_prefix(error, "that is done, but cannot be noted in the sandbox's labels");
        g_clear_error(error);
        g_usleep(SAVE_PAUSE);
    }
    return true;
}
