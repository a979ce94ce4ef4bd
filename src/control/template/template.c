#include "control/template/template.h"

#include "model/template_reference.h"
#include "store/store.h"

const Codec release_codec = CODEC(
    Release, FIELD(Release, template), FIELD_AS(Release, digest, "template_digest"),
    FIELD(Release, image), FIELD(Release, snapshot_id),
    FIELD_NESTED(Release, shape, "shape_json", &shape_codec), FIELD_AS(Release, env, "env_json"),
    FIELD_AS(Release, auto_lifecycle, "auto_lifecycle_json"),
    FIELD_AS(Release, network_policy, "network_policy_json"), FIELD(Release, default_user),
    FIELD(Release, workdir), FIELD(Release, parent_id), FIELD(Release, node_id));

static bool fail_no_release(const char *template_id, const char *text, GError **error)
{
    auto_json json_t *any = store_row(
        SQL("SELECT digest FROM releases WHERE template_id = $1 LIMIT 1", SQL_TEXT(template_id)),
        error);
    if (!any)
        return false;
    error_set(error, ERROR_PRECONDITION, "no release matches `%s`", text);
    error_add_detail(error, "reason",
                     json_object_size(any) ? "template_release_not_found"
                                           : "template_has_no_release");
    return false;
}

static json_t *find_release(const char *template_id, const TemplateReference *reference,
                            const char *text, GError **error)
{
    auto_json json_t *rows = store_rows(
        SQL("SELECT r.*, r.digest AS template_digest, t.name AS template, t.auto_lifecycle_json,"
            " t.network_policy_json"
            " FROM releases r JOIN templates t ON t.id = r.template_id WHERE t.id = $1"
            " AND (r.digest = (SELECT digest FROM tags WHERE template_id = $1 AND name = $2)"
            " OR ($3 <> '' AND r.digest LIKE $3 || '%')) LIMIT 2",
            SQL_TEXT(template_id), SQL_TEXT(reference->tag), SQL_TEXT(reference->digest)),
        error);
    if (json_array_size(rows) == 1)
        return json_incref(json_array_get(rows, 0));
    if (json_array_size(rows) > 1)
        error_set(error, ERROR_PRECONDITION, "`%s` matches several releases", text);
    else if (rows)
        fail_no_release(template_id, text, error);
    return NULL;
}

Release *template_resolve(const char *organization_id, const char *text, GError **error)
{
    TemplateReference reference;
    if (!template_reference_parse(text, &reference, error))
        return NULL;
    g_autofree char *noun = g_strdup_printf("template: `%s`", reference.name);
    auto_json json_t *template =
        store_find(noun,
                   SQL("SELECT id FROM templates WHERE organization_id IN ($1, '') AND name = $2"
                       " ORDER BY organization_id DESC",
                       SQL_TEXT(organization_id), SQL_TEXT(reference.name)),
                   error);
    Release *release =
        template ? codec_new(&release_codec,
                             find_release(json_get_string(template, "id"), &reference, text, error))
                 : NULL;
    if (!release)
        return NULL;
    release->kind = RELEASE_OF_TEMPLATE;
    release->image = *release->image ? release->image : NULL;
    return release;
}
