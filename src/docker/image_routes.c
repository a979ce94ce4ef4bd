#include "docker/image_routes.h"

#include "base/tool.h"
#include "docker/events.h"
#include "docker/image.h"
#include "model/duration.h"

#include <fnmatch.h>
#include <string.h>

#define SHORT_ID(image) ((image)->id + strlen("sha256:"))

/* In this file, `names` is one image of an image_list. */
static const DockerImage *first_of(const GPtrArray *names)
{
    return names->pdata[0];
}

static json_t *list_names(const GPtrArray *names, bool wants_digests)
{
    json_t *list = json_array();
    for (size_t i = 0; i < names->len; i++) {
        const DockerImage *image = names->pdata[i];
        if (image->name && (strchr(image->name, '@') != NULL) == wants_digests)
            json_array_append_new(list, json_string(image->name));
    }
    return list;
}

static size_t count_names(const GPtrArray *names)
{
    size_t count = 0;
    for (size_t i = 0; i < names->len; i++)
        count += ((const DockerImage *)names->pdata[i])->name != NULL;
    return count;
}

static int64_t unix_time(const char *text)
{
    g_autoptr(GTimeZone) zone = g_time_zone_new_local();
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(text, zone);
    return time ? g_date_time_to_unix(time) : -1;
}

/* The image that the route names, with all its names. *ret_named is the one that was used. */
static GPtrArray *find_names(const DockerCall *call, DockerImage **ret_named, GError **error)
{
    *ret_named = image_find(call->client, call->name, error);
    g_autoptr(GPtrArray) images =
        *ret_named ? image_list(call->client, (*ret_named)->id, error) : NULL;
    if (images && images->len == 0)
        error_set(error, ERROR_NOT_FOUND, "No such image: %s", call->name);
    return images && images->len > 0 ? g_ptr_array_ref(images->pdata[0]) : NULL;
}

/* ---- Reading. */

static bool name_matches(const char *pattern, const char *name)
{
    g_autofree char *repository = g_strndup(name, strcspn(name, "@"));
    if (!strchr(name, '@'))
        *strrchr(repository, ':') = '\0';
    return fnmatch(pattern, name, FNM_PATHNAME) == 0 ||
           fnmatch(pattern, repository, FNM_PATHNAME) == 0;
}

/* Leaves the names that the filter `reference` allows. */
static void keep_matching(GPtrArray *names, const json_t *patterns)
{
    for (guint i = names->len; json_array_size(patterns) > 0 && i-- > 0;) {
        const DockerImage *image = names->pdata[i];
        bool matches = false;
        for (size_t j = 0; image->name && j < json_array_size(patterns); j++)
            matches |= name_matches(json_string_value(json_array_get(patterns, j)), image->name);
        if (!matches)
            g_ptr_array_remove_index(names, i);
    }
}

static const char *first_value(const json_t *filters, const char *key)
{
    return json_string_value(json_array_get(json_object_get(filters, key), 0));
}

/* Leaves *ret alone if the filter is absent. */
static bool read_dangling(const json_t *filters, int *ret, GError **error)
{
    const char *value = first_value(filters, "dangling");
    if (!value)
        return true;
    *ret = g_ascii_strcasecmp(value, "true") == 0 || g_str_equal(value, "1");
    return *ret || g_ascii_strcasecmp(value, "false") == 0 || g_str_equal(value, "0") ||
           fail(error, ERROR_INVALID, "invalid filter 'dangling=%s'", value);
}

/* The images that `before` and `since` name; each may be NULL. */
static bool is_between(const DockerImage *image, const DockerImage *since,
                       const DockerImage *before)
{
    return (!since || strcmp(image->built_at, since->built_at) > 0) &&
           (!before || strcmp(image->built_at, before->built_at) < 0);
}

static json_t *summary_of(const GPtrArray *names)
{
    const DockerImage *image = first_of(names);
    return json_pack("{s:s, s:s, s:o, s:o, s:I, s:I, s:i, s:O?, s:i}", "Id", image->id, "ParentId",
                     "", "RepoTags", list_names(names, false), "RepoDigests",
                     list_names(names, true), "Created", unix_time(image->built_at), "Size",
                     image->size, "SharedSize", -1, "Labels", image->config.labels, "Containers",
                     -1);
}

static bool list_images(DockerCall *call, GError **error)
{
    auto_json json_t *filters =
        docker_filters(call, ARGV("reference", "dangling", "label", "before", "since"), error);
    int dangling = -1;
    if (!filters || !read_dangling(filters, &dangling, error))
        return false;
    g_autoptr(DockerImage) since = NULL;
    g_autoptr(DockerImage) before = NULL;
    const char *text = NULL;
    if (((text = first_value(filters, "since")) &&
         !(since = image_find(call->client, text, error))) ||
        ((text = first_value(filters, "before")) &&
         !(before = image_find(call->client, text, error))))
        return false;
    g_autoptr(GPtrArray) images = image_list(call->client, NULL, error);
    json_t *list = images ? json_array() : NULL;
    for (size_t i = 0; images && i < images->len; i++) {
        GPtrArray *names = images->pdata[i];
        keep_matching(names, json_object_get(filters, "reference"));
        if (names->len > 0 && (dangling < 0 || dangling == (count_names(names) == 0)) &&
            is_between(first_of(names), since, before) &&
            docker_filter_labels(filters, first_of(names)->config.labels))
            json_array_append_new(list, summary_of(names));
    }
    return docker_respond(call, 200, list);
}

/* A release is flat, so it is its own one layer. */
static bool inspect_image(DockerCall *call, GError **error)
{
    g_autoptr(DockerImage) image = NULL;
    g_autoptr(GPtrArray) names = find_names(call, &image, error);
    return names &&
           docker_respond(call, 200,
                          json_pack("{s:s, s:o, s:o, s:s, s:s, s:s, s:s, s:s, s:o, s:s, s:s, s:I,"
                                    " s:{s:s, s:n}, s:{s:s, s:[s]}, s:{s:s}}",
                                    "Id", image->id, "RepoTags", list_names(names, false),
                                    "RepoDigests", list_names(names, true), "Parent", "", "Comment",
                                    "", "Created", first_of(names)->built_at, "DockerVersion", "",
                                    "Author", "", "Config", image_docker_config(image),
                                    "Architecture", "amd64", "Os", "linux", "Size", image->size,
                                    "GraphDriver", "Name", "space", "Data", "RootFS", "Type",
                                    "layers", "Layers", image->id, "Metadata", "LastTagTime",
                                    image->built_at));
}

static bool get_history(DockerCall *call, GError **error)
{
    g_autoptr(DockerImage) image = NULL;
    g_autoptr(GPtrArray) names = find_names(call, &image, error);
    return names &&
           docker_respond(call, 200,
                          json_pack("[{s:s, s:I, s:s, s:o, s:I, s:s}]", "Id", image->id, "Created",
                                    unix_time(first_of(names)->built_at), "CreatedBy", "", "Tags",
                                    list_names(names, false), "Size", image->size, "Comment", ""));
}

/* ---- Naming and removing. */

static bool tag_image(DockerCall *call, GError **error)
{
    g_autofree char *repository = docker_query(call, "repo");
    g_autofree char *tag = docker_query(call, "tag");
    g_autofree char *name = g_strjoin(":", repository ?: "", tag, NULL);
    if (strchr(name, '@'))
        return fail(error, ERROR_INVALID, "refusing to create a tag with a digest reference");
    g_autoptr(DockerImage) image = image_find(call->client, call->name, error);
    if (!image || !image_add_name(call->client, image->reference, name, error))
        return false;
    docker_event("image", "tag", image->id, json_pack("{s:s}", "name", name));
    return docker_respond_empty(call, 201);
}

/* From the id of each image that a sandbox has to the id of one such sandbox. */
static json_t *find_users(Client *client, GError **error)
{
    auto_json json_t *sandboxes = client_list(client, "/v1/sandboxes", error);
    json_t *users = sandboxes ? json_object() : NULL;
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const json_t *sandbox = json_array_get(sandboxes, i);
        const char *digest = json_get_string(sandbox, "template_digest");
        if (digest && !g_str_has_prefix(json_get_string(sandbox, "state") ?: "", "delet"))
            json_object_set(users, digest, json_object_get(sandbox, "id"));
    }
    return users;
}

static void report_untagged(json_t *done, const DockerImage *image)
{
    if (!image->name)
        return;
    json_array_append_new(done, json_pack("{s:s}", "Untagged", image->name));
    docker_event("image", "untag", image->id, json_pack("{s:s}", "name", image->name));
}

static bool has_same_release(const void *one, const void *other)
{
    return g_str_equal(((const DockerImage *)one)->template,
                       ((const DockerImage *)other)->template);
}

static gboolean is_other_tag_of(const void *candidate, const void *image)
{
    return has_same_release(candidate, image) &&
           g_strcmp0(((const DockerImage *)candidate)->tag, ((const DockerImage *)image)->tag) != 0;
}

/* Deletes the image from each template that has it. */
static bool delete_all(Client *client, const GPtrArray *names, json_t *done, GError **error)
{
    for (size_t i = 0; i < names->len; i++) {
        const DockerImage *image = names->pdata[i];
        if ((i == 0 || !has_same_release(names->pdata[i - 1], image)) &&
            !image_delete(client, image, error))
            return false;
        report_untagged(done, image);
    }
    const char *id = first_of(names)->id;
    json_array_append_new(done, json_pack("{s:s}", "Deleted", id));
    docker_event("image", "delete", id, json_pack("{s:s}", "name", id));
    return true;
}

/* The image stays, under its other names or for its containers. */
static bool remove_name(Client *client, GPtrArray *names, const DockerImage *image, json_t *done,
                        GError **error)
{
    bool keeps_release = count_names(names) == 1 ||
                         g_ptr_array_find_with_equal_func(names, image, is_other_tag_of, NULL);
    if (!(keeps_release ? image_untag(client, image, error) : image_delete(client, image, error)))
        return false;
    report_untagged(done, image);
    return true;
}

/* Others may rely on the organization's own templates, so those are never removed. */
static void keep_dockers(GPtrArray *names)
{
    for (guint i = names->len; i-- > 0;)
        if (!((const DockerImage *)names->pdata[i])->is_dockers)
            g_ptr_array_remove_index(names, i);
}

static bool remove_image(DockerCall *call, GError **error)
{
    g_autoptr(DockerImage) image = NULL;
    g_autoptr(GPtrArray) names = find_names(call, &image, error);
    if (!names)
        return false;
    g_autofree char *given = image_name_normalize(call->name, NULL);
    bool is_by_name = given && g_strcmp0(given, image->name) == 0;
    bool is_forced = docker_query_flag(call, "force");
    auto_json json_t *done = json_array();
    if (is_by_name && !image->is_dockers)
        return image_fail_native(image, error);
    if (is_by_name && count_names(names) > 1)
        return remove_name(call->client, names, image, done, error) &&
               docker_respond(call, 200, g_steal_pointer(&done));
    keep_dockers(names);
    if (names->len == 0)
        return image_fail_native(image, error);
    if (!is_forced && count_names(names) > 1 &&
        !has_same_release(first_of(names), names->pdata[names->len - 1]))
        return fail(error, ERROR_CONFLICT,
                    "conflict: unable to delete %.12s (must be forced) - image is referenced in "
                    "multiple repositories",
                    SHORT_ID(image));
    auto_json json_t *users = find_users(call->client, error);
    const char *user = json_get_string(users, image->id);
    if (user && !is_forced)
        return fail(error, ERROR_CONFLICT,
                    "conflict: unable to delete %s (must be forced) - image is being used by the "
                    "container or sandbox %s",
                    call->name, user);
    return users &&
           (user && is_by_name ? remove_name(call->client, names, image, done, error)
                               : delete_all(call->client, names, done, error)) &&
           docker_respond(call, 200, g_steal_pointer(&done));
}

/* A duration before now, seconds since the epoch, or RFC 3339. */
static bool read_until(const json_t *filters, int64_t *ret, GError **error)
{
    const char *text = first_value(filters, "until");
    int64_t age = 0;
    if (!text || g_ascii_string_to_signed(text, 10, 0, INT64_MAX, ret, NULL))
        return true;
    *ret = duration_parse(text, &age, NULL) ? (clock_now() - age) / SECONDS(1) : unix_time(text);
    return *ret >= 0 || fail(error, ERROR_INVALID, "invalid filter 'until=%s'", text);
}

static bool prune_images(DockerCall *call, GError **error)
{
    auto_json json_t *filters =
        docker_filters(call, ARGV("dangling", "label", "label!", "until"), error);
    int dangling = true;
    int64_t until = INT64_MAX;
    if (!filters || !read_dangling(filters, &dangling, error) ||
        !read_until(filters, &until, error))
        return false;
    auto_json json_t *users = find_users(call->client, error);
    g_autoptr(GPtrArray) images = users ? image_list(call->client, NULL, error) : NULL;
    auto_json json_t *done = json_array();
    int64_t size = 0;
    for (size_t i = 0; images && i < images->len; i++) {
        GPtrArray *names = images->pdata[i];
        keep_dockers(names);
        const DockerImage *image = names->len > 0 ? first_of(names) : NULL;
        if (!image || (dangling && count_names(names) > 0) || json_object_get(users, image->id) ||
            unix_time(image->built_at) >= until ||
            !docker_filter_labels(filters, image->config.labels))
            continue;
        if (!delete_all(call->client, names, done, error))
            return false;
        size += image->size;
    }
    return images &&
           docker_respond(call, 200,
                          json_pack("{s:O, s:I}", "ImagesDeleted", done, "SpaceReclaimed", size));
}

const DockerRoute docker_image_routes[] = {
    {"GET", "/images/json", list_images},
    {"GET", "/images/*/json", inspect_image},
    {"GET", "/images/*/history", get_history},
    {"POST", "/images/*/tag", tag_image},
    {"POST", "/images/prune", prune_images},
    {"DELETE", "/images/*", remove_image},
    {0},
};
