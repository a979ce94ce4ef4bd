#include "docker/container/volumes.h"

#include "base/cleanup.h"
#include "client/copy.h"
#include "docker/container/mounts.h"
#include "docker/native.h"
#include "docker/volume.h"

#define FILLING_LOCK_COUNT 16

static json_t *ask_volume(Client *client, const char *name, const char *verb, json_t *request,
                          GError **error)
{
    auto_json json_t *taken = request;
    g_autofree char *path = client_path("/v1/volumes/%s/files:%s", name, verb);
    return client_call(client, "POST", path, taken, error);
}

/* Of its top directory; NULL if that cannot be listed. */
static json_t *list_volume(Client *client, const char *name)
{
    auto_json json_t *listing =
        ask_volume(client, name, "list", json_pack("{s:s}", "path", "/"), NULL);
    return json_incref(json_object_get(listing, "entries"));
}

/* One that cannot be listed may have too many files, unless it is new. */
static bool is_empty(Client *client, const char *name, bool is_new)
{
    auto_json json_t *entries = list_volume(client, name);
    return entries ? json_array_size(entries) == 0 : is_new;
}

typedef struct {
    Client *client;
    const char *name;
} Filling;

static bool upload_to_volume(TarSource source, void *source_data, void *data, GError **error)
{
    const Filling *filling = data;
    g_autofree char *path = client_path("/v1/volumes/%s/files/tar?path=/", filling->name);
    ClientRequest request = {"PUT", path, .upload = source, .data = source_data};
    auto_json json_t *answer = client_send(filling->client, &request, error);
    return answer != NULL;
}

/* Or the next create would take the part that has arrived for the user's data. Only what has a name
 * of the image's goes, since someone else may be writing too. */
static void undo_filling(Client *client, const char *name, const json_t *originals)
{
    auto_json json_t *names = json_object();
    for (size_t i = 0; i < json_array_size(originals); i++)
        json_object_set_new(names, json_get_string(json_array_get(originals, i), "name"),
                            json_true());
    auto_json json_t *entries = list_volume(client, name);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const char *key = json_object_get(entry, "path_base64") ? "path_base64" : "path";
        if (json_object_get(names, json_get_string(entry, "name")))
            json_decref(ask_volume(
                client, name, "remove",
                json_pack("{s:O, s:b}", key, json_object_get(entry, key), "recursive", true),
                NULL));
    }
}

/* Gives the volume's top the mode and owner of `entry`. */
static bool copy_rights(Client *client, const char *name, const json_t *entry, GError **error)
{
    json_t *request = json_pack("{s:s, s:O}", "path", "/", "mode", json_object_get(entry, "mode"));
    /* Root's directory stays the default user's, who in most images is root. */
    if (json_get_int(entry, "owner_uid") != 0)
        json_object_update_new(request, json_pack("{s:O, s:O}", "owner_uid",
                                                  json_object_get(entry, "owner_uid"), "owner_gid",
                                                  json_object_get(entry, "owner_gid")));
    auto_json json_t *updated = ask_volume(client, name, "update", request, error);
    return updated != NULL;
}

static bool fill_volume(Client *client, const char *sandbox_id, const Mount *mount, GError **error)
{
    g_autofree char *inside = g_strconcat(mount->target, "/.", NULL);
    g_autoptr(GError) absence = NULL;
    auto_json json_t *entry = native_stat(client, sandbox_id, mount->target, &absence);
    if (error_is(absence, ERROR_NOT_FOUND))
        return true;
    if (!entry)
        return fail(error, error_code(absence), "%s", absence->message);
    bool is_directory = g_strcmp0(json_get_string(entry, "file_type"), "directory") == 0;
    if (!is_directory && g_strcmp0(json_get_string(entry, "resolved_type"), "directory") != 0)
        return fail(error, ERROR_INVALID, "the image has a file at %s", mount->target);
    auto_json json_t *listing =
        native_call(client, "POST", sandbox_id, "/files:list",
                    json_pack("{s:s, s:s}", "path", inside, "user", "root"), NULL);
    g_autoptr(Client) downloader = client_copy(client);
    if (copy_stream_out(&(Copy){downloader, sandbox_id, "root", inside}, upload_to_volume,
                        &(Filling){client, mount->source}, error) &&
        (!is_directory || copy_rights(client, mount->source, entry, error)))
        return true;
    undo_filling(client, mount->source, json_object_get(listing, "entries"));
    return false;
}

/* In the container the volume will hide the image's files, so they are read from a sandbox of their
 * own, which *source_id gets when it is first needed. */
static bool make_volume(const DockerCall *call, json_t *mounts, size_t index,
                        const DockerImage *image, char **source_id, GError **error)
{
    Mount mount = mount_at(mounts, index);
    bool is_new = false;
    auto_json json_t *volume =
        docker_volume_ensure(call, mount.source, mount.labels, &is_new, error);
    if (!volume)
        return false;
    json_object_set(json_array_get(mounts, index), "source", json_object_get(volume, "name"));
    mount = mount_at(mounts, index);
    /* Or a container would use a filling that is then undone, or undo another's. */
    static GMutex fillings[FILLING_LOCK_COUNT];
    SCOPE_LOCK(&fillings[g_str_hash(mount.source) % FILLING_LOCK_COUNT]);
    if (mount.skips_image_files || mount.subpath || (!is_new && mount.is_read_only) ||
        !is_empty(call->client, mount.source, is_new))
        return true;
    auto_json json_t *request =
        json_pack("{s:s, s:s, s:o*, s:{s:{s:s}}}", "template", image->reference, "ttl", "1h",
                  "resources", json_deep_copy(call->settings->resources), "network_policy",
                  "egress", "default_action", "deny");
    if (!*source_id)
        *source_id = native_create(call->client, request, error);
    /* A sandbox of the native API may have written to it meanwhile. */
    return *source_id && (!is_empty(call->client, mount.source, is_new) ||
                          fill_volume(call->client, *source_id, &mount, error) ||
                          fail_prefix(error, "cannot fill the volume %s", mount.source));
}

bool container_volumes_make(const DockerCall *call, json_t *mounts, const DockerImage *image,
                            GError **error)
{
    g_autofree char *source_id = NULL;
    bool is_good = true;
    for (size_t i = 0; is_good && i < json_array_size(mounts); i++)
        is_good = !g_str_equal(mount_at(mounts, i).type, MOUNT_VOLUME) ||
                  make_volume(call, mounts, i, image, &source_id, error);
    if (source_id)
        native_operate(call->client, "DELETE", source_id, "", NULL, NULL);
    return is_good;
}

void container_volumes_remove_anonymous(Client *client, const json_t *mounts)
{
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        Mount mount = mount_at(mounts, i);
        if (mount.is_anonymous && mount.source)
            docker_volume_remove(client, mount.source, NULL);
    }
}
