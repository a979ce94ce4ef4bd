#include "docker/volume.h"

#include "base/id.h"
#include "base/tool.h"
#include "docker/events.h"
#include "docker/members.h"
#include "docker/native.h"

static json_t *get_volume(Client *client, const char *name, GError **error)
{
    g_autofree char *path = client_path("/v1/volumes/%s", name);
    json_t *volume = client_call(client, "GET", path, NULL, error);
    if (error_is(*error, ERROR_NOT_FOUND)) {
        g_clear_error(error);
        error_set(error, ERROR_NOT_FOUND, "get %s: no such volume", name);
    }
    return volume;
}

json_t *docker_volume_ensure(const DockerCall *call, const char *name, const json_t *labels,
                             bool *ret_is_new, GError **error)
{
    g_autofree char *random_name = random_hex(DOCKER_ID_LENGTH / 2);
    auto_json json_t *request =
        json_pack("{s:s, s:o}", "name", name ? name : random_name, "metadata",
                  native_metadata(call->settings, labels, name ? NULL : MARK_ANONYMOUS));
    g_autoptr(GError) cause = NULL;
    json_t *volume = client_call(call->client, "POST", "/v1/volumes", request, &cause);
    if (ret_is_new)
        *ret_is_new = volume != NULL;
    if (volume)
        docker_event("volume", "create", name ? name : random_name,
                     json_pack("{s:s}", "driver", "local"));
    else if (name && error_is(cause, ERROR_CONFLICT))
        volume = get_volume(call->client, name, error);
    else
        g_propagate_error(error, g_steal_pointer(&cause));
    return volume;
}

bool docker_volume_remove(Client *client, const char *name, GError **error)
{
    g_autofree char *path = client_path("/v1/volumes/%s", name);
    if (!client_do(client, "DELETE", path, NULL, error))
        return false;
    docker_event("volume", "destroy", name, json_pack("{s:s}", "driver", "local"));
    return true;
}

bool docker_volume_check_driver(const char *driver, const json_t *options, GError **error)
{
    return ((!driver || g_strv_contains(ARGV("", "local"), driver)) &&
            json_object_size(options) == 0) ||
           fail(error, ERROR_INVALID,
                "space cannot honour a volume's driver or its options: volumes lie on the server");
}

/* No path of this machine leads to its files, so it has no mount point. */
static json_t *describe(const json_t *volume)
{
    if (!volume)
        return NULL;
    return json_pack("{s:O?, s:s, s:s, s:O?, s:o, s:s, s:n}", "Name",
                     json_object_get(volume, "name"), "Driver", "local", "Mountpoint", "",
                     "CreatedAt", json_object_get(volume, "created_at"), "Labels",
                     native_labels(volume), "Scope", "local", "Options");
}

static bool create_volume(DockerCall *call, GError **error)
{
    static const Member members[] = {{"Name", MEMBER_STRING},
                                     {"Driver", MEMBER_STRING},
                                     {"DriverOpts", MEMBER_OBJECT},
                                     {"Labels", MEMBER_STRING_MAP},
                                     {0}};
    const json_t *body = call->body;
    if (!members_check(body, members, error) ||
        !docker_volume_check_driver(json_get_string(body, "Driver"),
                                    json_object_get(body, "DriverOpts"), error))
        return false;
    const char *name = member_is_set(body, "Name") ? json_get_string(body, "Name") : NULL;
    auto_json json_t *volume =
        docker_volume_ensure(call, name, json_object_get(body, "Labels"), NULL, error);
    return docker_respond(call, 201, describe(volume));
}

static bool inspect_volume(DockerCall *call, GError **error)
{
    auto_json json_t *volume = get_volume(call->client, call->name, error);
    return docker_respond(call, 200, describe(volume));
}

static bool is_unused(const json_t *volume)
{
    return json_array_size(json_object_get(volume, "sandbox_ids")) == 0;
}

static bool is_wanted(const json_t *filters, const json_t *volume)
{
    auto_json json_t *labels = native_labels(volume);
    return docker_filter_labels(filters, labels) &&
           docker_filter_matches(filters, "name", json_get_string(volume, "name")) &&
           docker_filter_allows(filters, "driver", "local") &&
           docker_filter_flag(filters, "dangling", is_unused(volume));
}

static bool list_volumes(DockerCall *call, GError **error)
{
    auto_json json_t *filters =
        docker_filters(call, ARGV("label", "name", "driver", "dangling"), error);
    auto_json json_t *volumes = filters ? client_list(call->client, "/v1/volumes", error) : NULL;
    if (!volumes)
        return false;
    json_t *items = json_array();
    for (size_t i = 0; i < json_array_size(volumes); i++)
        if (is_wanted(filters, json_array_get(volumes, i)))
            json_array_append_new(items, describe(json_array_get(volumes, i)));
    return docker_respond(call, 200, json_pack("{s:o, s:n}", "Volumes", items, "Warnings"));
}

static bool remove_volume(DockerCall *call, GError **error)
{
    g_autoptr(GError) cause = NULL;
    auto_json json_t *volume = get_volume(call->client, call->name, &cause);
    if (volume && !native_is_ours(call->settings, volume))
        return fail(error, ERROR_FORBIDDEN,
                    "this adapter did not make the volume %s; `space volume rm` removes it",
                    call->name);
    if ((volume && docker_volume_remove(call->client, call->name, &cause)) ||
        (error_is(cause, ERROR_NOT_FOUND) && docker_query_flag(call, "force")))
        return docker_respond_empty(call, 204);
    if (error_is(cause, ERROR_NOT_FOUND))
        return fail(error, ERROR_NOT_FOUND, "get %s: no such volume", call->name);
    return fail(error, error_code(cause), "remove %s: %s%s", call->name,
                error_is(cause, ERROR_CONFLICT) ? "volume is in use: " : "", cause->message);
}

/* Only those that this adapter has made: the organization's others are somebody else's data. */
static bool prune_volumes(DockerCall *call, GError **error)
{
    auto_json json_t *filters = docker_filters(call, ARGV("label", "label!", "all"), error);
    auto_json json_t *volumes = filters ? client_list(call->client, "/v1/volumes", error) : NULL;
    if (!volumes)
        return false;
    bool takes_named = json_array_size(json_object_get(filters, "all")) > 0 &&
                       docker_filter_flag(filters, "all", true);
    json_t *deleted = json_array();
    json_int_t size = 0;
    for (size_t i = 0; i < json_array_size(volumes); i++) {
        const json_t *volume = json_array_get(volumes, i);
        const char *name = json_get_string(volume, "name");
        if (name && native_is_ours(call->settings, volume) && is_unused(volume) &&
            (takes_named || native_has_flag(volume, MARK_ANONYMOUS)) &&
            is_wanted(filters, volume) && docker_volume_remove(call->client, name, NULL)) {
            json_array_append_new(deleted, json_string(name));
            size += json_get_int(volume, "used_bytes");
        }
    }
    return docker_respond(
        call, 200, json_pack("{s:o, s:I}", "VolumesDeleted", deleted, "SpaceReclaimed", size));
}

const DockerRoute docker_volume_routes[] = {
    {"GET", "/volumes", list_volumes},
    {"POST", "/volumes/create", create_volume, DOCKER_JSON},
    {"POST", "/volumes/prune", prune_volumes},
    {"GET", "/volumes/*", inspect_volume},
    {"DELETE", "/volumes/*", remove_volume},
    {0},
};
