/* Finding, tagging and deleting templates. builds.c makes them. */
#include "api/e2b/names.h"
#include "api/e2b/reply.h"
#include "base/id.h"
#include "control/builds/build.h"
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

/* The SDKs insist on a UUID. Once the build is forgotten, the release's own stands in. */
static json_t *build_id_of(const json_t *release)
{
    const char *id = json_get_string(release, "id");
    if (!id)
        return json_string("00000000-0000-0000-0000-000000000000");
    g_autofree char *found = build_id_of_release(json_get_string(release, "template_id"), id);
    return json_string(strchr(found ? found : id, '_') + 1);
}

static json_t *template_to_json(const json_t *template)
{
    const char *name = json_get_string(template, "name");
    const json_t *releases = json_object_get(template, "releases");
    const json_t *newest = json_array_get(releases, 0);
    Shape shape = shape_from_json(json_object_get(newest, "shape_json"));
    return json_pack(
        "{s:s, s:[s], s:[s], s:o, s:s, s:I, s:I, s:I, s:b, s:o, s:o, s:n, s:n, s:i, s:I, s:s}",
        "templateID", name, "names", name, "aliases", name, "buildID", build_id_of(newest),
        "buildStatus", newest ? "ready" : "waiting", "cpuCount", (json_int_t)shape.vcpu, "memoryMB",
        (json_int_t)shape.memory_mib, "diskSizeMB", (json_int_t)shape.disk_mib, "public",
        is_shared(template), "createdAt", api_time(json_get_int(template, "created_at")),
        "updatedAt", api_time(json_get_int(template, "updated_at")), "createdBy", "lastSpawnedAt",
        "spawnCount", 0, "buildCount", (json_int_t)json_array_size(releases), "envdVersion",
        E2B_ENVD_VERSION);
}

static bool list_templates(ApiCall *call, GError **error)
{
    json_t *items = catalog_list(&call->caller, NULL, INT32_MAX, error);
    for (size_t i = 0; i < json_array_size(items); i++)
        json_array_set_new(items, i, template_to_json(json_array_get(items, i)));
    return api_respond(call, 200, items);
}

static bool get_alias(ApiCall *call, GError **error)
{
    auto_json json_t *template = find_template(call, error);
    return template &&
           api_respond(call, 200,
                       json_pack("{s:s, s:b}", "templateID", json_get_string(template, "name"),
                                 "public", is_shared(template)));
}

static bool delete_template(ApiCall *call, GError **error)
{
    const char *name = api_parameter(call, "template");
    auto_json json_t *snapshots = e2b_snapshots_named(&call->caller, name, NULL, NULL, error);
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
        const json_t *tags = json_object_get(release, "tags");
        for (size_t j = 0; j < json_array_size(tags); j++) {
            const char *tag = json_string_value(json_array_get(tags, j));
            bool is_default = g_str_equal(tag, e2b_tag_to_ours(E2B_DEFAULT_TAG));
            json_array_append_new(items, json_pack("{s:s, s:o, s:o}", "tag",
                                                   is_default ? E2B_DEFAULT_TAG : tag, "buildID",
                                                   build_id_of(release), "createdAt",
                                                   api_time(json_get_int(release, "created_at"))));
        }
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
    if (!read_tagging(call, "target", &reference, &tags, error))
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
    {"GET", "/templates/aliases/{template}", get_alias, ROLE_VIEWER},
    {"POST", "/templates/tags", assign_tags, ROLE_MEMBER, ROUTE_JSON},
    {"DELETE", "/templates/tags", remove_tags, ROLE_MEMBER, ROUTE_JSON},
    {"GET", "/templates/{template}/tags", list_tags, ROLE_VIEWER},
    {"DELETE", "/templates/{template}", delete_template, ROLE_MEMBER},
    {"PATCH", "/v2/templates/{template}", refuse_publishing, ROLE_MEMBER},
    {0},
};
