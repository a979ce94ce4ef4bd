#include "api/e2b/names.h"

#include "base/id.h"
#include "control/builds/build.h"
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

const char *e2b_build_id(const char *id)
{
    return strchr(id, '_') + 1;
}

const char *e2b_build_status(const json_t *build)
{
    if (!json_object_get(build, "completed_at"))
        return build ? "building" : "waiting";
    return json_object_get(build, "error") ? "error" : "ready";
}

/* The id may also be a release's, which stood in for a build that had been forgotten. One that is
 * neither stays a tag. */
static bool resolve_build_id(const Caller *caller, TemplateReference *reference, GError **error)
{
    g_autofree char *build_id = g_strconcat(BUILD_ID_PREFIX, reference->tag, NULL);
    g_autofree char *stand_in = g_strconcat(RELEASE_ID_PREFIX, reference->tag, NULL);
    g_autoptr(GError) miss = NULL;
    auto_json json_t *template = catalog_get(caller, reference->name, &miss);
    if (!template) /* the name may be a snapshot's */
        return error_is(miss, ERROR_NOT_FOUND) ||
               fail(error, error_code(miss), "%s", miss->message);
    auto_json json_t *build = build_get(caller, build_id, NULL);
    const char *wanted = build ? json_get_string(build, "release_id") : stand_in;
    if (!wanted) /* on these words, Harbor waits for the build */
        return fail(error, ERROR_NOT_FOUND,
                    "tag '%s' does not exist for template '%s': its build has not succeeded",
                    reference->tag, reference->name);
    const json_t *releases = json_object_get(template, "releases");
    for (size_t i = 0; i < json_array_size(releases); i++) {
        const json_t *release = json_array_get(releases, i);
        if (g_strcmp0(json_get_string(release, "id"), wanted) == 0) {
            g_strlcpy(reference->digest, json_get_string(release, "digest"),
                      sizeof reference->digest);
            *reference->tag = '\0';
        }
    }
    return true;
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
    return !id_is_valid(ret->tag, "") || resolve_build_id(caller, ret, error);
}

char *e2b_name_format(const TemplateReference *reference)
{
    return *reference->digest ? g_strjoin("@", reference->name, reference->digest, NULL)
                              : g_strjoin(":", reference->name, reference->tag, NULL);
}

/* With or without the default tag. */
static bool is_named(const json_t *snapshot, const char *name)
{
    const char *label = json_get_string(snapshot, "label");
    if (!label)
        return false;
    const char *tag = ":" E2B_DEFAULT_TAG;
    g_autofree char *ours = g_strconcat(label, strchr(label, ':') ? NULL : tag, NULL);
    g_autofree char *theirs = g_strconcat(name, strchr(name, ':') ? NULL : tag, NULL);
    return g_str_equal(ours, theirs);
}

bool e2b_name_check_for_snapshot(const Caller *caller, const char *text, GError **error)
{
    TemplateReference reference;
    bool is_built = false;
    return e2b_name_resolve(caller, text, &reference, error) &&
           check_is_built(caller, reference.name, &is_built, error) &&
           (!is_built ||
            fail(error, ERROR_CONFLICT,
                 "a template has this name, so no create would find the snapshot by it"));
}

json_t *e2b_snapshots_named(const Caller *caller, const char *name, const char *sandbox_id,
                            const char *before_id, GError **error)
{
    json_t *rows = snapshot_list(caller, sandbox_id, before_id, INT32_MAX, error);
    for (size_t i = json_array_size(rows); i-- > 0;) {
        const json_t *row = json_array_get(rows, i);
        if (!g_str_equal(json_get_string(row, "state"), "ready") ||
            (name && !is_named(row, name) && !g_str_equal(json_get_string(row, "id"), name)))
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
