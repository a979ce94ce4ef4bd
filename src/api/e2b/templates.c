/* Describing, tagging and deleting templates. builds.c makes them. */
#include "api/e2b/names.h"
#include "api/e2b/reply.h"
#include "base/id.h"
#include "control/builds/build.h"
#include "control/e2b/snapshot.h"
#include "control/sandbox/snapshot.h"
#include "control/template/catalog.h"
#include "control/template/template.h"
#include "store/store.h"

#include <string.h>

static json_t *find_template(const ApiCall *call, GError **error)
{
    TemplateReference reference;
    return e2b_name_resolve(&call->caller, api_parameter(call, "template"), &reference, error)
               ? catalog_get(&call->caller, reference.name, error)
               : NULL;
}

static bool is_shared(const json_t *template)
{
    return !*json_get_string(template, "organization_id");
}

/* Once the build is forgotten, the release's own stands in. */
static json_t *build_id_of(const json_t *release)
{
    const char *id = json_get_string(release, "id");
    if (!id)
        return json_string("00000000-0000-0000-0000-000000000000");
    g_autofree char *found = build_id_of_release(json_get_string(release, "template_id"), id);
    return json_string(e2b_build_id(found ? found : id));
}

static bool has_tag(const json_t *release, const char *tag)
{
    const json_t *tags = json_object_get(release, "tags");
    for (size_t i = 0; i < json_array_size(tags); i++)
        if (g_str_equal(json_string_value(json_array_get(tags, i)), e2b_tag_to_ours(tag)))
            return true;
    return false;
}

/* In E2B's words. */
static json_t *tags_of(const json_t *release)
{
    const json_t *ours = json_object_get(release, "tags");
    json_t *tags = json_array();
    for (size_t i = 0; i < json_array_size(ours); i++) {
        const char *tag = json_string_value(json_array_get(ours, i));
        bool is_default = g_str_equal(tag, e2b_tag_to_ours(E2B_DEFAULT_TAG));
        json_array_append_new(tags, json_string(is_default ? E2B_DEFAULT_TAG : tag));
    }
    return tags;
}

/* The one that a create gets when it names no tag, or NULL. */
static const json_t *default_release(const json_t *template)
{
    const json_t *releases = json_object_get(template, "releases");
    for (size_t i = 0; i < json_array_size(releases); i++)
        if (has_tag(json_array_get(releases, i), E2B_DEFAULT_TAG))
            return json_array_get(releases, i);
    return NULL;
}

/* What E2B's Template and TemplateBuild share. Without a release, the sizes are 0. */
static json_t *release_to_json(const json_t *release)
{
    Shape shape = shape_from_json(json_object_get(release, "shape_json"));
    return json_pack("{s:o, s:I, s:I, s:I, s:s}", "buildID", build_id_of(release), "cpuCount",
                     (json_int_t)shape.vcpu, "memoryMB", (json_int_t)shape.memory_mib, "diskSizeMB",
                     (json_int_t)shape.disk_mib, "envdVersion", E2B_ENVD_VERSION);
}

/* Both Template and TemplateV2. */
static json_t *template_to_json(const json_t *template)
{
    const char *name = json_get_string(template, "name");
    const json_t *releases = json_object_get(template, "releases");
    const json_t *release = default_release(template);
    json_t *json = release_to_json(release ? release : json_array_get(releases, 0));
    if (release) {
        json_t *build = json_copy(json);
        int64_t time = json_get_int(release, "created_at");
        json_object_update_new(build, json_pack("{s:s, s:o, s:o}", "status", "ready", "createdAt",
                                                api_time(time), "updatedAt", api_time(time)));
        json_object_set_new(json, "defaultBuild", build);
    }
    json_object_update_new(
        json,
        json_pack("{s:s, s:[s], s:[s], s:s, s:b, s:b, s:o, s:o, s:n, s:n, s:i, s:I, s:s*}",
                  "templateID", name, "names", name, "aliases", name, "buildStatus",
                  json_array_size(releases) > 0 ? "ready" : "waiting", "public",
                  is_shared(template), "isDefault", is_shared(template), "createdAt",
                  api_time(json_get_int(template, "created_at")), "updatedAt",
                  api_time(json_get_int(template, "updated_at")), "createdBy", "lastSpawnedAt",
                  "spawnCount", 0, "buildCount", (json_int_t)json_array_size(releases),
                  "description", json_get_string(template, "description")));
    return json;
}

static bool list_templates(ApiCall *call, GError **error)
{
    g_auto(E2bPage) page = {INT32_MAX};
    if (g_str_has_prefix(call->route->path, "/v2/") && !e2b_page_read(call, &page, error))
        return false;
    json_t *rows = catalog_list(&call->caller, NULL, page.token, page.limit + 1, error);
    for (size_t i = 0; i < json_array_size(rows); i++) { /* the pages go by name */
        json_t *row = json_array_get(rows, i);
        json_object_set(row, "id", json_object_get(row, "name"));
    }
    return e2b_page_respond(call, &page, rows, template_to_json);
}

static bool get_template(ApiCall *call, GError **error)
{
    auto_json json_t *template = find_template(call, error);
    return template && api_respond(call, 200, template_to_json(template));
}

/* `build` has its `release` beside its columns. Builds that changed nothing share one, and the
 * newest of them has the tags. */
static json_t *build_to_json(const json_t *build)
{
    const json_t *release = json_object_get(build, "release");
    int64_t start = json_get_int(build, "created_at");
    int64_t end = json_get_int(build, "completed_at");
    const char *id = e2b_build_id(json_get_string(build, "id"));
    json_t *json = release_to_json(release);
    bool is_newest = g_str_equal(json_get_string(json, "buildID"), id);
    json_object_update_new(json, json_pack("{s:s, s:s, s:o, s:o, s:o, s:o*}", "buildID", id,
                                           "status", e2b_build_status(build), "tags",
                                           tags_of(is_newest ? release : NULL), "createdAt",
                                           api_time(start), "updatedAt", api_time(MAX(start, end)),
                                           "finishedAt", end ? api_time(end) : NULL));
    return json;
}

/* True if `wanted`, a list with commas, is absent or has one of `values`. */
static bool is_wanted(const char *wanted, const json_t *values)
{
    g_auto(GStrv) words = wanted && *wanted ? g_strsplit(wanted, ",", -1) : NULL;
    for (size_t i = 0; words && i < json_array_size(values); i++)
        if (g_strv_contains((const char *const *)words,
                            json_string_value(json_array_get(values, i))))
            return true;
    return !words;
}

static bool list_builds(ApiCall *call, GError **error)
{
    g_auto(E2bPage) page = {0};
    g_autofree char *statuses = NULL;
    g_autofree char *tags = NULL;
    auto_json json_t *template = find_template(call, error);
    if (!template || !e2b_page_read(call, &page, error) ||
        !http_request_query(call->http->request, "statuses", &statuses, error) ||
        !http_request_query(call->http->request, "tags", &tags, error))
        return false;
    auto_json json_t *builds =
        build_list(&call->caller, json_get_string(template, "name"), page.token, INT32_MAX, error);
    const json_t *releases = json_object_get(template, "releases");
    json_t *rows = builds ? json_array() : NULL;
    for (size_t i = 0; i < json_array_size(builds) && json_array_size(rows) <= (size_t)page.limit;
         i++) {
        json_t *build = json_array_get(builds, i);
        for (size_t j = 0; j < json_array_size(releases); j++)
            if (json_equal(json_object_get(json_array_get(releases, j), "id"),
                           json_object_get(build, "release_id")))
                json_object_set(build, "release", json_array_get(releases, j));
        auto_json json_t *shown = build_to_json(build);
        auto_json json_t *status = json_pack("[s]", e2b_build_status(build));
        if (is_wanted(statuses, status) && is_wanted(tags, json_object_get(shown, "tags")))
            json_array_append(rows, build);
    }
    return e2b_page_respond(call, &page, rows, build_to_json);
}

static bool get_alias(ApiCall *call, GError **error)
{
    auto_json json_t *template = find_template(call, error);
    return template &&
           api_respond(call, 200,
                       json_pack("{s:s, s:b}", "templateID", json_get_string(template, "name"),
                                 "public", is_shared(template)));
}

/* Any one by its id. A name does not reach the checkpoints of other APIs that have it as a label.
 */
static json_t *snapshots_to_delete(const Caller *caller, const char *name, GError **error)
{
    auto_json json_t *rows = e2b_snapshots_named(caller, name, NULL, NULL, error);
    for (size_t i = id_is_valid(name, "snap_") ? 0 : json_array_size(rows); i-- > 0;) {
        bool is_ours = false;
        if (!e2b_snapshot_is_ours(json_get_string(json_array_get(rows, i), "id"), &is_ours, error))
            return NULL;
        if (!is_ours)
            json_array_remove(rows, i);
    }
    return g_steal_pointer(&rows);
}

static bool delete_template(ApiCall *call, GError **error)
{
    const char *name = api_parameter(call, "template");
    auto_json json_t *snapshots = snapshots_to_delete(&call->caller, name, error);
    auto_json json_t *namesake =
        json_array_size(snapshots) > 0 ? catalog_get(&call->caller, name, NULL) : NULL;
    if (namesake)
        return fail(error, ERROR_CONFLICT,
                    "both a template and a snapshot have this name; delete the snapshot by its id");
    for (size_t i = 0; i < json_array_size(snapshots); i++)
        if (!snapshot_delete(&call->caller, json_get_string(json_array_get(snapshots, i), "id"),
                             error))
            return false;
    if (!snapshots || json_array_size(snapshots) > 0)
        return snapshots && api_respond_empty(call, 204);
    if (id_is_valid(name, "snap_") || strpbrk(name, ":@"))
        return fail(error, ERROR_NOT_FOUND, "no such snapshot");
    TemplateReference reference;
    return e2b_name_parse(name, &reference, error) &&
           catalog_delete(&call->caller, reference.name, error) && api_respond_empty(call, 204);
}

static bool refuse_publishing(G_GNUC_UNUSED ApiCall *call, GError **error)
{
    return fail(error, ERROR_INVALID, "publishing a template to other teams is not supported");
}

static bool list_tags(ApiCall *call, GError **error)
{
    auto_json json_t *template = find_template(call, error);
    const json_t *releases = json_object_get(template, "releases");
    json_t *items = template ? json_array() : NULL;
    for (size_t i = 0; i < json_array_size(releases); i++) {
        const json_t *release = json_array_get(releases, i);
        auto_json json_t *tags = tags_of(release);
        for (size_t j = 0; j < json_array_size(tags); j++)
            json_array_append_new(items,
                                  json_pack("{s:O, s:o, s:o}", "tag", json_array_get(tags, j),
                                            "buildID", build_id_of(release), "createdAt",
                                            api_time(json_get_int(release, "created_at"))));
    }
    return api_respond(call, 200, items);
}

static bool read_tagging(const ApiCall *call, const char *key, TemplateReference *ret_reference,
                         json_t **ret_tags, GError **error)
{
    const char *name = NULL;
    return json_read_string(call->body, key, JSON_REQUIRED, &name, error) &&
           json_read_array(call->body, "tags", JSON_REQUIRED, ret_tags, error) &&
           catalog_check_tags(*ret_tags, error) && e2b_name_parse(name, ret_reference, error);
}

static const char *tag_at(const json_t *tags, size_t index)
{
    return e2b_tag_to_ours(json_string_value(json_array_get(tags, index)));
}

static bool assign_tags(ApiCall *call, GError **error)
{
    TemplateReference reference;
    json_t *tags = NULL;
    if (!read_tagging(call, "target", &reference, &tags, error) ||
        !e2b_name_resolve(&call->caller, json_get_string(call->body, "target"), &reference, error))
        return false;
    g_autofree char *target = e2b_name_format(&reference);
    g_autoptr(Release) release = template_resolve(call->caller.organization_id, target, error);
    g_autoptr(Transaction) transaction = release ? store_begin(STORE_DURABLE, error) : NULL;
    if (!transaction)
        return false;
    const char *id = json_get_string(release->row, "id");
    for (size_t i = 0; i < json_array_size(tags); i++)
        if (!catalog_tag(&call->caller, id, tag_at(tags, i), error))
            return false;
    if (!store_commit(transaction, error))
        return false;
    return api_respond(call, 201,
                       json_pack("{s:o, s:O}", "buildID", build_id_of(release->row), "tags", tags));
}

static bool remove_tags(ApiCall *call, GError **error)
{
    TemplateReference reference;
    json_t *tags = NULL;
    g_autoptr(Transaction) transaction = read_tagging(call, "name", &reference, &tags, error)
                                             ? store_begin(STORE_DURABLE, error)
                                             : NULL;
    for (size_t i = 0; transaction && i < json_array_size(tags); i++)
        if (!catalog_untag(&call->caller, reference.name, tag_at(tags, i), error))
            return false;
    return transaction && store_commit(transaction, error) && api_respond_empty(call, 204);
}

const Route e2b_template_routes[] = {
    {"GET", "/templates", list_templates, ROLE_VIEWER},
    {"GET", "/v2/templates", list_templates, ROLE_VIEWER},
    {"GET", "/v2/templates/{template}", get_template, ROLE_VIEWER},
    {"GET", "/templates/aliases/{template}", get_alias, ROLE_VIEWER},
    {"POST", "/templates/tags", assign_tags, ROLE_MEMBER, ROUTE_JSON},
    {"DELETE", "/templates/tags", remove_tags, ROLE_MEMBER, ROUTE_JSON},
    {"GET", "/templates/{template}/tags", list_tags, ROLE_VIEWER},
    {"GET", "/templates/{template}/builds", list_builds, ROLE_VIEWER},
    {"DELETE", "/templates/{template}", delete_template, ROLE_MEMBER},
    {"PATCH", "/v2/templates/{template}", refuse_publishing, ROLE_MEMBER},
    {0},
};
