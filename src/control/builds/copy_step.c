#include "control/builds/copy_step.h"

#include "control/builds/blob.h"
#include "control/builds/build_sandbox.h"
#include "control/builds/edit.h"
#include "model/template/file_mode.h"

#include <string.h>

#define DOWNLOAD_MODE 0600
#define NAMELESS_DOWNLOAD "__unnamed__" /* as in Docker */

static bool add_documents(StepRun *run, json_t *request, GError **error)
{
    json_t *documents = json_array();
    json_object_set_new(request, "documents", documents);
    for (size_t i = 0; i < run->step->documents->len; i++) {
        const Document *document = run->step->documents->pdata[i];
        size_t size = 0;
        const char *content = g_bytes_get_data(document->content, &size);
        g_autofree char *expanded = NULL;
        if (document->syntax != WORDS_LITERAL && size > 0) {
            g_autofree char *text = g_strndup(content, size);
            content = expanded = step_expand_as(run, text, document->syntax, error);
            if (!expanded)
                return false;
            size = strlen(expanded);
        }
        g_autofree char *base64 = g_base64_encode((const guchar *)content, size);
        json_array_append_new(documents, json_pack("{s:o, s:s}", "name", json_text(document->name),
                                                   "base64", base64));
    }
    return true;
}

static bool add_owner_and_mode(StepRun *run, json_t *request, GError **error)
{
    g_autofree char *owner = step_expand(run, run->step->user, error);
    g_autofree char *mode = owner ? step_expand(run, run->step->mode, error) : NULL;
    if (!mode)
        return false;
    if (*owner)
        json_object_set_new(request, "owner", json_string(owner));
    guint64 bits = 0;
    if (g_ascii_string_to_unsigned(mode, 8, 0, 07777, &bits, NULL))
        json_object_set_new(request, "mode", json_integer((json_int_t)bits));
    else if (file_mode_apply(mode, &(mode_t){0}))
        json_object_set_new(request, "symbolic_mode", json_string(mode));
    else if (*mode)
        return fail(error, ERROR_INVALID, "`%.40s` is not a mode, such as 755 or u=rwX,go=rX",
                    mode);
    return true;
}

static bool add_selection(StepRun *run, json_t *request, GError **error)
{
    const Step *step = run->step;
    if (step->keeps_parents)
        json_object_set(request, "keeps_parents", json_true());
    g_autoptr(GString) lines = g_string_new(NULL);
    for (size_t i = 0; i < step->excludes->len; i++) {
        g_autofree char *pattern = step_expand(run, step->excludes->pdata[i], error);
        if (!pattern)
            return false;
        g_string_append_printf(lines, "%s%s\n", *pattern == '#' ? "\\" : "", pattern);
    }
    if (lines->len > 0)
        json_object_set_new(request, "excludes", json_string(lines->str));
    return true;
}

static json_t *copy_request(StepRun *run, GError **error)
{
    const Step *step = run->step;
    auto_json json_t *sources = step_expand_all(run, step->words, step->syntax, error);
    if (!sources)
        return NULL;
    size_t last = json_array_size(sources) - 1;
    const char *given = json_string_value(json_array_get(sources, last));
    bool is_folder = !*given || g_str_equal(given, ".") || g_str_has_suffix(given, "/") ||
                     g_str_has_suffix(given, "/.");
    g_autofree char *destination = step_absolute_path(run, given);
    json_array_remove(sources, last);
    auto_json json_t *request =
        json_pack("{s:s, s:O, s:s+, s:b, s:b}", "action", "copy", "sources", sources, "destination",
                  destination, is_folder ? "/" : "", "keeps_owners", step->from != NULL, "extracts",
                  step->extracts);
    return add_documents(run, request, error) && add_owner_and_mode(run, request, error) &&
                   add_selection(run, request, error)
               ? g_steal_pointer(&request)
               : NULL;
}

static json_t *open_source(StepRun *run, const char *first, GError **error)
{
    const Step *step = run->step;
    if (step->file_digest) {
        auto_json json_t *blob = blob_find(&run->builder->cache, step->file_digest, error);
        return blob ? step_open_file(run, blob, first, error) : NULL;
    }
    g_autofree char *from = NULL;
    if (step->from && !(from = step_expand(run, step->from, error)))
        return NULL;
    return step_open_tree(run, from, error);
}

/* The key holds what would be copied, not where it is from: other files may change freely.
 * `source` is NULL if the request has only documents. */
static bool copy_from(StepRun *run, const json_t *source, json_t *request, GError **error)
{
    auto_json json_t *question = json_pack("{s:s, s:O, s:O*, s:O*}", "action", "digest", "sources",
                                           json_object_get(request, "sources"), "excludes",
                                           json_object_get(request, "excludes"), "keeps_parents",
                                           json_object_get(request, "keeps_parents"));
    Edit reading = {question, json_get_string(source, "id")};
    auto_json json_t *survey = NULL;
    g_autofree char *key = NULL;
    if ((source && !(survey = edit_run(run->builder, &reading, NULL, error))) ||
        !step_try_cache(run, json_pack("[O, O?]", request, survey), false, &key, error))
        return false;
    Edit edit = {request, json_get_string(source, "id"), run->state->disk};
    return !key || step_advance(run, edit_into_cache(run->builder, key, &edit, error));
}

static bool copy_local(StepRun *run, json_t *request, GError **error)
{
    const char *first = json_string_value(json_array_get(json_object_get(request, "sources"), 0));
    auto_json json_t *source = NULL;
    return (!first || (source = open_source(run, first, error))) &&
           copy_from(run, source, request, error);
}

/* The name that the file gets in a folder. */
static char *name_of_download(const char *url, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_PARSE_RELAXED, NULL);
    const char *scheme = uri ? g_uri_get_scheme(uri) : "";
    if ((!g_str_equal(scheme, "http") && !g_str_equal(scheme, "https")) ||
        g_str_has_suffix(g_uri_get_path(uri), ".git")) {
        error_set(error, ERROR_INVALID,
                  "ADD takes the http or https URL of a file; clone a git repository with RUN");
        return NULL;
    }
    g_autofree char *path = g_canonicalize_filename(g_uri_get_path(uri), "/");
    const char *name = strrchr(path, '/') + 1;
    return g_utf8_make_valid(*name ? name : NAMELESS_DOWNLOAD, -1);
}

/* With a checksum the bytes are known, so any earlier download of them will do. */
static json_t *download(StepRun *run, const char *url, GError **error)
{
    Builder *builder = run->builder;
    g_autofree char *checksum = step_expand(run, run->step->checksum, error);
    if (!checksum)
        return NULL;
    if (run->step->checksum && !content_digest_is_valid(checksum)) {
        error_set(error, ERROR_INVALID,
                  "`--checksum` must be `sha256:` and 64 lower-case hex digits");
        return NULL;
    }
    json_t *blob = *checksum ? blob_find(&builder->cache, checksum, NULL) : NULL;
    if (blob)
        return blob;
    step_announce(run, " (downloading)");
    return build_sandbox_download(builder, url, *checksum ? checksum : url, error);
}

static bool copy_remote(StepRun *run, const char *url, json_t *request, GError **error)
{
    g_autofree char *name = name_of_download(url, error);
    auto_json json_t *blob = name ? download(run, url, error) : NULL;
    auto_json json_t *source = blob ? step_open_file(run, blob, name, error) : NULL;
    if (!source)
        return false;
    g_autofree char *pattern = step_pattern_for(name);
    json_object_set_new(request, "sources", json_pack("[s]", pattern));
    json_object_set(request, "extracts", json_boolean(run->step->extracts_downloads));
    if (!json_object_get(request, "mode"))
        json_object_set_new(request, "mode", json_integer(DOWNLOAD_MODE));
    return copy_from(run, source, request, error);
}

bool copy_step_apply(StepRun *run, GError **error)
{
    auto_json json_t *request = copy_request(run, error);
    if (!request)
        return false;
    json_t *sources = json_object_get(request, "sources");
    size_t count = json_array_size(sources);
    bool has_url = false;
    for (size_t i = 0; run->step->downloads && i < count; i++)
        has_url |= source_is_remote(json_string_value(json_array_get(sources, i)));
    if (run->step->checksum && (!has_url || count > 1))
        return fail(error, ERROR_INVALID, "`--checksum` needs one source, which is a URL");
    if (!has_url)
        return copy_local(run, request, error);
    if (run->step->documents->len > 0)
        return fail(error, ERROR_INVALID, "a URL and a here-document need an ADD each");
    if (count > 1 && !g_str_has_suffix(json_get_string(request, "destination"), "/"))
        return fail(error, ERROR_INVALID,
                    "with several sources, the destination must end with a slash");
    for (size_t i = 0; i < count; i++) {
        const char *source = json_string_value(json_array_get(sources, i));
        auto_json json_t *part = json_copy(request);
        json_object_set_new(part, "sources", json_pack("[s]", source));
        if (!(source_is_remote(source) ? copy_remote(run, source, part, error)
                                       : copy_local(run, part, error)))
            return false;
    }
    return true;
}
