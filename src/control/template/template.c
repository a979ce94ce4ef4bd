#include "control/template/template.h"

#include "model/template_reference.h"
#include "store/store.h"

#define SELECT_RELEASES                                                                            \
    "SELECT r.*, r.digest AS template_digest, t.name AS template, t.auto_lifecycle_json,"          \
    " t.network_policy_json FROM releases r JOIN templates t ON t.id = r.template_id"

const Codec release_codec = CODEC(
    Release, FIELD(Release, template), FIELD_AS(Release, digest, "template_digest"),
    FIELD(Release, image), FIELD(Release, snapshot_id),
    FIELD_NESTED(Release, shape, "shape_json", &shape_codec), FIELD_AS(Release, env, "env_json"),
    FIELD_AS(Release, auto_lifecycle, "auto_lifecycle_json"),
    FIELD_AS(Release, network_policy, "network_policy_json"), FIELD(Release, default_user),
    FIELD(Release, workdir), FIELD(Release, parent_id), FIELD(Release, node_id),
    FIELD_AS(Release, services, "services_json"), FIELD(Release, start_command),
    FIELD(Release, ready_command), FIELD_AS(Release, shell, "shell_json"),
    FIELD_NESTED(Release, config, "config_json", &image_config_codec));

json_t *release_settings(const Release *release)
{
    return json_pack("{s:o, s:s*, s:s*, s:O*, s:O*, s:o*, s:o}", "env",
                     release->env ? json_copy(release->env) : json_object(), "user",
                     release->default_user, "workdir", release->workdir, "shell", release->shell,
                     "services", release->services, "build_env",
                     json_copy(json_object_get(release->row, "build_env_json")), "config",
                     codec_encode(&image_config_codec, &release->config));
}

/* An organization's own template hides a built-in one of its name. */
#define TEMPLATE_ID                                                                                \
    "SELECT id FROM templates WHERE organization_id IN ($1, '') AND name = $2"                     \
    " ORDER BY organization_id DESC LIMIT 1"

static void explain_miss(const char *organization_id, const char *name, const char *text,
                         GError **error)
{
    g_autofree char *noun = g_strdup_printf("template: `%s`", name);
    auto_json json_t *template =
        store_find(noun,
                   SQL("SELECT (SELECT digest FROM releases WHERE template_id = t.id LIMIT 1)"
                       " AS digest FROM (" TEMPLATE_ID ") AS t",
                       SQL_TEXT(organization_id), SQL_TEXT(name)),
                   error);
    if (!template)
        return;
    error_set(error, ERROR_PRECONDITION, "no release matches `%s`", text);
    error_add_detail(error, "reason",
                     json_object_get(template, "digest") ? "template_release_not_found"
                                                         : "template_has_no_release");
}

static json_t *find_release(const char *organization_id, const TemplateReference *reference,
                            const char *text, GError **error)
{
    auto_json json_t *rows = store_rows(
        SQL(SELECT_RELEASES
            " WHERE t.id = (" TEMPLATE_ID ")"
            " AND (r.digest = (SELECT digest FROM tags WHERE template_id = t.id AND name = $3)"
            " OR ($4 <> '' AND r.digest LIKE $4 || '%')) LIMIT 2",
            SQL_TEXT(organization_id), SQL_TEXT(reference->name), SQL_TEXT(reference->tag),
            SQL_TEXT(reference->digest)),
        error);
    if (json_array_size(rows) == 1)
        return json_incref(json_array_get(rows, 0));
    if (json_array_size(rows) > 1)
        error_set(error, ERROR_PRECONDITION, "`%s` matches several releases", text);
    else if (rows)
        explain_miss(organization_id, reference->name, text, error);
    return NULL;
}

/* Takes `row`, which may be NULL. */
static Release *release_from_row(json_t *row)
{
    Release *release = codec_new(&release_codec, row);
    if (!release)
        return NULL;
    release->kind = RELEASE_OF_TEMPLATE;
    release->image = *release->image ? release->image : NULL;
    return release;
}

Release *template_resolve(const char *organization_id, const char *text, GError **error)
{
    TemplateReference reference;
    return template_reference_parse(text, &reference, error)
               ? release_from_row(find_release(organization_id, &reference, text, error))
               : NULL;
}

Release *template_find_release(const char *organization_id, const char *digest, GError **error)
{
    return release_from_row(store_find(
        "release",
        SQL(SELECT_RELEASES " WHERE t.organization_id IN ($1, '') AND r.digest = $2 LIMIT 1",
            SQL_TEXT(organization_id), SQL_TEXT(digest)),
        error));
}
