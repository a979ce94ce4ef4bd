#include "control/template/template.h"

#include "model/template_reference.h"
#include "store/store.h"

Release *release_from_row(json_t *row)
{
    if (!row)
        return NULL;
    Release release = {
        .row = row,
        .template = json_get_string(row, "template"),
        .digest = json_get_string(row, "template_digest"),
        .image = json_get_string(row, "image"),
        .snapshot_id = json_get_string(row, "snapshot_id"),
        .shape = shape_from_json(json_object_get(row, "shape_json")),
        .env = json_object_get(row, "env_json"),
        .auto_lifecycle = json_object_get(row, "auto_lifecycle_json"),
        .network_policy = json_object_get(row, "network_policy_json"),
        .default_user = json_get_string(row, "default_user"),
        .workdir = json_get_string(row, "workdir"),
        .parent_id = json_get_string(row, "parent_id"),
        .node_id = json_get_string(row, "node_id"),
    };
    return g_memdup2(&release, sizeof release);
}

void release_free(Release *release)
{
    if (!release)
        return;
    json_decref(release->row);
    g_free(release);
}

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
    return template ? release_from_row(
                          find_release(json_get_string(template, "id"), &reference, text, error))
                    : NULL;
}
