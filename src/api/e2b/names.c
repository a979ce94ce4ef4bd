#include "api/e2b/names.h"

#include "base/id.h"
#include "control/sandbox/snapshot.h"
#include "control/template/catalog.h"

#include <string.h>

const char *e2b_tag_to_ours(const char *tag)
{
    return g_strcmp0(tag, E2B_DEFAULT_TAG) == 0 ? "latest" : tag;
}

bool e2b_name_parse(const char *text, TemplateReference *ret, GError **error)
{
    const char *slash = strchr(text, '/');
    if (!template_reference_parse(slash ? slash + 1 : text, ret, error))
        return false;
    if (g_str_equal(ret->tag, E2B_DEFAULT_TAG))
        g_strlcpy(ret->tag, e2b_tag_to_ours(E2B_DEFAULT_TAG), sizeof ret->tag);
    return true;
}

/* A build takes its name at once, and may yet fail. Until it succeeds, the name hides nothing. */
static bool check_is_built(const Caller *caller, const char *name, bool *ret, GError **error)
{
    g_autoptr(GError) miss = NULL;
    auto_json json_t *template = catalog_get(caller, name, &miss);
    *ret = json_array_size(json_object_get(template, "releases")) > 0;
    return template || error_is(miss, ERROR_NOT_FOUND) ||
           fail(error, error_code(miss), "%s", miss->message);
}

bool e2b_name_resolve(const Caller *caller, const char *text, TemplateReference *ret,
                      GError **error)
{
    bool is_own = true;
    if (!e2b_name_parse(text, ret, error) ||
        (g_str_equal(ret->name, "base") && !check_is_built(caller, ret->name, &is_own, error)))
        return false;
    if (!is_own)
        g_strlcpy(ret->name, "seed", sizeof ret->name);
    return true;
}

char *e2b_name_format(const TemplateReference *reference)
{
    return *reference->digest ? g_strjoin("@", reference->name, reference->digest, NULL)
                              : g_strjoin(":", reference->name, reference->tag, NULL);
}

json_t *e2b_snapshots_named(const Caller *caller, const char *name, const char *sandbox_id,
                            const char *before_id, GError **error)
{
    json_t *rows = snapshot_list(caller, sandbox_id, before_id, INT32_MAX, error);
    for (size_t i = json_array_size(rows); i-- > 0;) {
        const json_t *row = json_array_get(rows, i);
        if (!g_str_equal(json_get_string(row, "state"), "ready") ||
            (name && g_strcmp0(json_get_string(row, "label"), name) != 0 &&
             !g_str_equal(json_get_string(row, "id"), name)))
            json_array_remove(rows, i);
    }
    return rows;
}

char *e2b_name_for_create(const Caller *caller, const char *text, GError **error)
{
    if (id_is_valid(text, "snap_"))
        return g_strdup(text);
    TemplateReference reference;
    bool is_built = false;
    if (!e2b_name_resolve(caller, text, &reference, error) ||
        !check_is_built(caller, reference.name, &is_built, error))
        return NULL;
    if (is_built)
        return e2b_name_format(&reference);
    auto_json json_t *snapshots = e2b_snapshots_named(caller, text, NULL, NULL, error);
    if (snapshots && json_array_size(snapshots) == 0)
        error_set(error, ERROR_NOT_FOUND, "no such template: `%s`%s", reference.name,
                  g_str_equal(reference.name, "code-interpreter-v1")
                      ? "; `space template interpreter` builds it"
                      : "");
    return g_strdup(json_get_string(json_array_get(snapshots, 0), "id"));
}
