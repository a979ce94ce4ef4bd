#include "api/native/templates.h"

#include "api/native/sandboxes.h"
#include "api/page.h"
#include "control/egress/network.h"
#include "control/guest/command.h"
#include "control/template/catalog.h"
#include "model/template/image_config.h"

/* Takes `reference`. A viewer gets no variables: they may hold secrets, which only those who can
 * start a sandbox could read there. */
static json_t *variant_to_json(const Caller *caller, json_t *reference, const json_t *release)
{
    ImageConfig config = image_config_decode(json_object_get(release, "config_json"));
    json_t *env = caller->role >= ROLE_MEMBER ? json_object() : NULL;
    json_object_update(env, json_object_get(release, "env_json"));
    Shape shape = shape_from_json(json_object_get(release, "shape_json"));
    const char *digest = json_get_string(release, "digest");
    bool is_warm = json_object_get(release, "snapshot_id") != NULL;
    json_t *snapshots = is_warm ? json_pack("[{s:I, s:I, s:s}]", "vcpu", shape.vcpu, "memory_mib",
                                            shape.memory_mib, "snapshot_hash", digest)
                                : json_array();
    return json_pack(
        "{s:o, s:s, s:s?, s:n, s:s, s:o, s:O?, s:b, s:n, s:o, s:o, s:s?, s:s?, s:o, s:o*}",
        "reference", reference, "content_hash", digest, "release_id",
        json_get_string(release, "id"), "runtime", "arch", "x86_64", "built_at",
        api_time(json_get_int(release, "created_at")), "artifact_size_bytes",
        json_object_get(release, "size_bytes"), "has_base_snapshot", is_warm,
        "base_snapshot_size_bytes", "snapshots", snapshots, "resources", resources_to_json(shape),
        "user", json_get_string(release, "default_user"), "workdir",
        json_get_string(release, "workdir"), "config", codec_encode(&image_config_codec, &config),
        "env", env);
}

/* One variant for each tag, and one for each release that has none. */
static json_t *template_to_json(const Caller *caller, const json_t *row)
{
    const char *name = json_get_string(row, "name");
    const json_t *releases = json_object_get(row, "releases");
    json_t *variants = json_array();
    for (size_t i = 0; i < json_array_size(releases); i++) {
        const json_t *release = json_array_get(releases, i);
        const json_t *tags = json_object_get(release, "tags");
        for (size_t j = 0; j < MAX(json_array_size(tags), 1); j++) {
            const char *tag = json_string_value(json_array_get(tags, j));
            json_t *reference =
                tag ? json_sprintf("%s:%s", name, tag)
                    : json_sprintf("%s@%s", name, json_get_string(release, "digest"));
            json_array_append_new(variants, variant_to_json(caller, reference, release));
        }
    }
    return json_pack("{s:s, s:s?, s:o, s:O?, s:O?, s:o, s:o}", "name", name, "description",
                     json_get_string(row, "description"), "variants", variants,
                     "default_auto_lifecycle", json_object_get(row, "auto_lifecycle_json"),
                     "network_policy", json_object_get(row, "network_policy_json"), "created_at",
                     api_time(json_get_int(row, "created_at")), "updated_at",
                     api_time(json_get_int(row, "updated_at")));
}

static bool respond_with(ApiCall *call, int status, const char *name, GError **error)
{
    auto_json json_t *row = catalog_get(&call->caller, name, error);
    return row && api_respond(call, status, template_to_json(&call->caller, row));
}

static bool list_templates(ApiCall *call, GError **error)
{
    g_auto(Page) page = {0};
    g_autofree char *digest = NULL;
    if (!page_read(call, "templates", &page, error) ||
        !http_request_query(call->http->request, "digest", &digest, error))
        return false;
    if (digest && !g_str_is_ascii(digest))
        return fail_field(error, "digest", "`digest` must be the start of a digest");
    json_t *items = catalog_list(&call->caller, digest, page.position, page.limit + 1, error);
    for (size_t i = 0; i < json_array_size(items); i++)
        json_array_set_new(items, i, template_to_json(&call->caller, json_array_get(items, i)));
    return page_respond(call, &page, items, "name");
}

static bool get_template(ApiCall *call, GError **error)
{
    return respond_with(call, 200, api_parameter(call, "name"), error);
}

bool api_read_template_policy(const json_t *body, json_t **ret, GError **error)
{
    json_t *given = json_object_get(body, "network_policy");
    *ret = !given || json_is_null(given) ? given : network_admit(given, error);
    return *ret || !given;
}

static bool read_idle_policy(const json_t *body, json_t **ret, GError **error)
{
    json_t *given = json_object_get(body, "default_auto_lifecycle");
    IdlePolicy policy;
    if (!given || json_is_null(given))
        *ret = given;
    else if (idle_policy_parse(given, &policy, error))
        *ret = idle_policy_to_json(&policy);
    else
        return false;
    return true;
}

typedef bool (*ChangeFunc)(const Caller *caller, const char *name, const TemplateChange *change,
                           GError **error);

static bool apply_body(const ApiCall *call, ChangeFunc apply, const char *name, GError **error)
{
    const char *description = NULL;
    auto_json json_t *idle_policy = NULL;
    auto_json json_t *network_policy = NULL;
    if (!json_read_string(call->body, "description", JSON_OPTIONAL, &description, error) ||
        !read_idle_policy(call->body, &idle_policy, error) ||
        !api_read_template_policy(call->body, &network_policy, error))
        return false;
    TemplateChange change = {json_object_get(call->body, "description"), idle_policy,
                             network_policy};
    return apply(&call->caller, name, &change, error);
}

static bool create_template(ApiCall *call, GError **error)
{
    const char *name = NULL;
    return json_read_string(call->body, "name", JSON_REQUIRED, &name, error) &&
           apply_body(call, catalog_create, name, error) && respond_with(call, 201, name, error);
}

static bool update_template(ApiCall *call, GError **error)
{
    return apply_body(call, catalog_update, api_parameter(call, "name"), error) &&
           get_template(call, error);
}

static bool delete_template(ApiCall *call, GError **error)
{
    return catalog_delete(&call->caller, api_parameter(call, "name"), error) &&
           api_respond_empty(call, 204);
}

static bool delete_tag(ApiCall *call, GError **error)
{
    return catalog_untag(&call->caller, api_parameter(call, "name"), api_parameter(call, "tag"),
                         error) &&
           api_respond_empty(call, 204);
}

/* Whatever does not survive the way through Docker's form is malformed. */
static bool check_config(const json_t *json, GError **error)
{
    ImageConfig config = image_config_decode(json);
    auto_json json_t *oci = image_config_to_oci(&config);
    auto_json json_t *again = image_config_from_oci(oci);
    return json_equal(json, again)
               ? image_config_check_size(json, error)
               : fail_field(error, "config",
                            "`config` must be as a template shows it, with no empty member");
}

static json_t *read_changes(const json_t *body, GError **error)
{
    json_t *config = NULL;
    json_t *env = NULL;
    Command command = {.arguments = (const char *[]){"true", NULL}};
    if (!json_read_object(body, "config", JSON_OPTIONAL, &config, error) ||
        !json_read_object(body, "env", JSON_OPTIONAL, &env, error) ||
        !json_read_string(body, "user", JSON_OPTIONAL, &command.user, error) ||
        !json_read_string(body, "workdir", JSON_OPTIONAL, &command.cwd, error) ||
        (config && !check_config(config, error)) || !fields_check_env(env, error) ||
        !command_check(&command, error) ||
        (command.cwd && *command.cwd != '/' &&
         !fail_field(error, "workdir", "`workdir` must be an absolute path")))
        return NULL;
    return json_pack("{s:O*, s:O*, s:s*, s:s*}", "config", config, "env", env, "user", command.user,
                     "workdir", command.cwd);
}

static bool put_tag(ApiCall *call, GError **error)
{
    const char *name = api_parameter(call, "name");
    const char *source = NULL;
    auto_json json_t *changes = read_changes(call->body, error);
    return changes && json_read_string(call->body, "source", JSON_REQUIRED, &source, error) &&
           catalog_copy_release(&call->caller, source, changes, name, api_parameter(call, "tag"),
                                error) &&
           respond_with(call, 200, name, error);
}

static bool tag_release(ApiCall *call, GError **error)
{
    const char *id = api_parameter(call, "release_id");
    const char *tag = NULL;
    return json_read_string(call->body, "tag", JSON_REQUIRED, &tag, error) &&
           catalog_tag(&call->caller, id, tag, error) &&
           api_respond(call, 200, json_pack("{s:s, s:s}", "release_id", id, "tag", tag));
}

static bool delete_release(ApiCall *call, GError **error)
{
    return catalog_delete_release(&call->caller, api_parameter(call, "release_id"), error) &&
           api_respond_empty(call, 204);
}

const Route template_routes[] = {
    {"GET", "/v1/templates", list_templates, ROLE_VIEWER},
    {"GET", "/v1/templates/{name}", get_template, ROLE_VIEWER},
    {"GET", "/admin/api/v1/templates", list_templates, ROLE_VIEWER},
    {"POST", "/admin/api/v1/templates", create_template, ROLE_MEMBER, ROUTE_JSON},
    {"GET", "/admin/api/v1/templates/{name}", get_template, ROLE_VIEWER},
    {"PATCH", "/admin/api/v1/templates/{name}", update_template, ROLE_MEMBER, ROUTE_JSON},
    {"DELETE", "/admin/api/v1/templates/{name}", delete_template, ROLE_MEMBER},
    {"PUT", "/admin/api/v1/templates/{name}/tags/{tag}", put_tag, ROLE_MEMBER, ROUTE_JSON},
    {"DELETE", "/admin/api/v1/templates/{name}/tags/{tag}", delete_tag, ROLE_MEMBER},
    {"PUT", "/admin/api/v1/template-releases/{release_id}/tag", tag_release, ROLE_MEMBER,
     ROUTE_JSON},
    {"DELETE", "/admin/api/v1/template-releases/{release_id}", delete_release, ROLE_MEMBER},
    {0},
};
