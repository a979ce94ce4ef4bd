/* `space template`, and its verbs other than build. */
#include "base/tool.h"
#include "cli/common/egress.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/usage.h"
#include "cli/template/job.h"
#include "cli/template/verbs.h"
#include "cli/verbs.h"
#include "model/template_reference.h"

#include <stdio.h>
#include <string.h>

#define SHORT_DIGEST_LENGTH 19

static char *cell_digest(const json_t *digest)
{
    return g_strndup(json_string_value(digest), SHORT_DIGEST_LENGTH);
}

static bool list(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    static const Column columns[] = {
        {"TEMPLATE", "reference"},
        {"DIGEST", "content_hash", cell_digest},
        {"SIZE", "artifact_size_bytes", cell_bytes},
        {"WARM", "has_base_snapshot"},
        {"BUILT", "built_at", cell_age},
        {0},
    };
    auto_json json_t *templates = client_list(client, "/v1/templates", error);
    auto_json json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *template = json_array_get(templates, i);
        json_t *variants = json_object_get(template, "variants");
        json_array_extend(rows, variants);
        if (json_array_size(variants) == 0)
            json_array_append_new(
                rows, json_pack("{s:O}", "reference", json_object_get(template, "name")));
    }
    if (templates)
        output_listing(&listing_style, columns, listing_style.as_json ? templates : rows);
    return templates != NULL;
}

static json_t *get_template(Client *client, const char *text, TemplateReference *ret,
                            GError **error)
{
    if (!template_reference_parse(text, ret, error))
        return NULL;
    g_autofree char *path = client_path("/v1/templates/%s", ret->name);
    return client_call(client, "GET", path, NULL, error);
}

static bool inspect(Client *client, char **arguments, GError **error)
{
    TemplateReference reference;
    auto_json json_t *template = get_template(client, arguments[0], &reference, error);
    if (template)
        output_json(template);
    return template != NULL;
}

static bool update(Client *client, char **arguments, GError **error)
{
    auto_json json_t *request = json_object();
    if (!egress_add_to_create(client, request, error) || !egress_refuse_lending(error) ||
        !idle_policy_add(request, "default_auto_lifecycle", error))
        return false;
    if (json_object_size(request) == 0)
        return fail(error, ERROR_INVALID, "nothing to change; see `space template update --help`");
    g_autofree char *path = client_path(TEMPLATES_PATH "/%s", arguments[0]);
    return client_do(client, "PATCH", path, request, error);
}

static char *release_path(Client *client, const char *text, GError **error)
{
    TemplateReference reference;
    auto_json json_t *template = get_template(client, text, &reference, error);
    if (!template)
        return NULL;
    g_autofree char *tagged = g_strjoin(":", reference.name, reference.tag, NULL);
    const json_t *variants = json_object_get(template, "variants");
    for (size_t i = 0; i < json_array_size(variants); i++) {
        const json_t *variant = json_array_get(variants, i);
        const char *id = json_get_string(variant, "release_id");
        if (id && (*reference.digest ? g_str_has_prefix(json_get_string(variant, "content_hash"),
                                                        reference.digest)
                                     : g_str_equal(json_get_string(variant, "reference"), tagged)))
            return client_path(RELEASES_PATH "/%s", id);
    }
    error_set(error, ERROR_NOT_FOUND, "no release of yours matches `%s`", text);
    return NULL;
}

static bool tag(Client *client, char **arguments, GError **error)
{
    g_autofree char *release = release_path(client, arguments[0], error);
    g_autofree char *path = release ? g_strconcat(release, "/tag", NULL) : NULL;
    auto_json json_t *body = json_pack("{s:o}", "tag", json_text(arguments[1]));
    return path && client_do(client, "PUT", path, body, error);
}

static char *removal_path(Client *client, const char *text, GError **error)
{
    TemplateReference reference;
    if (!template_reference_parse(text, &reference, error))
        return NULL;
    if (*reference.digest)
        return release_path(client, text, error);
    return strchr(text, ':')
               ? client_path(TEMPLATES_PATH "/%s/tags/%s", reference.name, reference.tag)
               : client_path(TEMPLATES_PATH "/%s", reference.name);
}

static bool remove_all(Client *client, char **arguments, GError **error)
{
    for (char **text = arguments; *text; text++) {
        g_autofree char *path = removal_path(client, *text, error);
        if (!path || !client_do(client, "DELETE", path, NULL, error))
            return false;
        output_line(*text);
    }
    return true;
}

static bool list_builds(Client *client, char **arguments, GError **error)
{
    static const Column columns[] = {
        {"ID", "job_id"},
        {"STATE", "state"},
        {"DIGEST", "content_hash", cell_digest},
        {"STARTED", "created_at", cell_age},
        {"ERROR", "error"},
        {0},
    };
    g_autofree char *path = client_path(TEMPLATES_PATH "/%s/builds", arguments[0]);
    return usage_list(client, path, columns, error);
}

/* The one that the second argument names, or else the newest. */
static char *choose_build(Client *client, char **arguments, GError **error)
{
    if (arguments[1])
        return g_strdup(arguments[1]);
    g_autofree char *path = client_path(TEMPLATES_PATH "/%s/builds?limit=1", arguments[0]);
    auto_json json_t *page = client_call(client, "GET", path, NULL, error);
    const char *id = json_get_string(json_array_get(json_object_get(page, "data"), 0), "job_id");
    if (page && !id)
        error_set(error, ERROR_NOT_FOUND, "the template has no builds");
    return g_strdup(id);
}

static bool show_log(Client *client, char **arguments, GError **error)
{
    g_autofree char *id = choose_build(client, arguments, error);
    auto_json json_t *build = id ? build_job_follow(client, arguments[0], id, error) : NULL;
    return build != NULL;
}

static bool cancel(Client *client, char **arguments, GError **error)
{
    g_autofree char *id = choose_build(client, arguments, error);
    g_autofree char *path =
        id ? client_path(TEMPLATES_PATH "/%s/builds/%s:cancel", arguments[0], id) : NULL;
    return path && client_do(client, "POST", path, NULL, error);
}

static bool prune(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    auto_json json_t *result =
        client_call(client, "POST", "/admin/api/v1/build-cache:prune", NULL, error);
    if (!result)
        return false;
    g_autofree char *size = cell_bytes(json_object_get(result, "freed_bytes"));
    output_note("freed about %s", size);
    return true;
}

static const GOptionEntry *const listing[] = {listing_options, NULL};
static const GOptionEntry *const defaults[] = {egress_options, idle_options, NULL};
static const GOptionEntry *const base[] = {shape_options, egress_options, NULL};
static const GOptionEntry *const interpreter[] = {interpreter_options, shape_options, NULL};
static const GOptionEntry *const graphical[] = {graphical_options, shape_options, egress_options,
                                                NULL};

static const Subverb verbs[] = {
    {"build",
     NULL,
     {"NAME[:TAG] [DIR]", "Builds a release from a Dockerfile or an image."},
     verb_template_build},
    {"base",
     template_build_base,
     {"", "Builds base, for E2B's SDKs: Node, Python and a compiler.", 0, 0, base}},
    {"interpreter",
     template_build_interpreter,
     {"", "Builds code-interpreter-v1, for E2B's code interpreter.", 0, 0, interpreter}},
    {"browser",
     template_build_browser,
     {"", "Builds browser: Chromium, for Playwright.", 0, 0, graphical}},
    {"desktop",
     template_build_desktop,
     {"", "Builds desktop: a screen to watch and control.", 0, 0, graphical}},
    {"ls", list, {"", "Lists the templates' releases.", 0, 0, listing}},
    {"inspect", inspect, {"NAME", "Prints a template as JSON.", 1, 1}},
    {"update", update, {"NAME", "Replaces the policies that new sandboxes get.", 1, 1, defaults}},
    {"tag", tag, {"NAME[:TAG|@DIGEST] TAG", "Points a tag at that release.", 2, 2}},
    {"rm",
     remove_all,
     {"NAME[:TAG|@DIGEST]...", "Deletes templates, tags or releases.", 1, ANY_NUMBER}},
    {"builds", list_builds, {"NAME", "Lists a template's builds, newest first.", 1, 1, listing}},
    {"logs", show_log, {"NAME [BUILD]", "Follows a build's log (default: the newest).", 1, 2}},
    {"cancel", cancel, {"NAME [BUILD]", "Cancels a build (default: the newest).", 1, 2}},
    {"prune", prune, {"", "Empties the build cache.", 0, 0}},
    {0},
};

int verb_template(char **argv)
{
    return usage_run_subverb(verbs, "Manages what sandboxes start from.", argv);
}
