#include "control/builds/step.h"

#include "control/builds/blob.h"
#include "control/builds/edit.h"
#include "model/template/words.h"

#include <string.h>

#define EXPANDED_BYTES_MAX (4 << 20)

char *step_expand_as(StepRun *run, const char *word, WordSyntax syntax, GError **error)
{
    if (!builder_check(run->builder, error))
        return NULL;
    g_autofree char *text =
        word_expand(word, syntax, run->builder->plan->escape, run->variables, error);
    if (!text)
        return NULL;
    if ((run->expanded_size += strlen(text)) > EXPANDED_BYTES_MAX)
        error_set(error, ERROR_INVALID, "the step expands to over %d bytes", EXPANDED_BYTES_MAX);
    else if (!g_utf8_validate(text, -1, NULL))
        error_set(error, ERROR_INVALID, "a value is not UTF-8");
    else
        return g_steal_pointer(&text);
    return NULL;
}

char *step_expand(StepRun *run, const char *word, GError **error)
{
    return step_expand_as(run, word ?: "", run->step->syntax, error);
}

json_t *step_expand_all(StepRun *run, const GPtrArray *given, WordSyntax syntax, GError **error)
{
    auto_json json_t *words = json_array();
    for (size_t i = 0; i < given->len; i++) {
        g_autofree char *word = step_expand_as(run, given->pdata[i], syntax, error);
        if (!word)
            return NULL;
        json_array_append_new(words, json_string(word));
    }
    return g_steal_pointer(&words);
}

char *step_absolute_path(const StepRun *run, const char *path)
{
    const char *workdir = json_get_string(run->state->settings, "workdir");
    return g_canonicalize_filename(path, workdir ? workdir : "/");
}

char *step_pattern_for(const char *path)
{
    bool is_pattern = strpbrk(path, "*?[") != NULL;
    GString *pattern = g_string_new(NULL);
    for (; *path; path++)
        g_string_append_printf(pattern, "%s%c", is_pattern && strchr("*?[\\", *path) ? "\\" : "",
                               *path);
    return g_string_free(pattern, FALSE);
}

void step_announce(const StepRun *run, const char *remark)
{
    build_log_step(run->builder->log, "%s: %s%s", run->step->place, run->step->title, remark);
}

bool step_try_cache(StepRun *run, json_t *inputs, bool is_forced, char **ret_key, GError **error)
{
    Builder *builder = run->builder;
    g_autofree char *key =
        cache_key(json_pack("[s, o]", json_get_string(run->state->disk, "id"), inputs));
    auto_json json_t *found = is_forced ? json_object() : cache_find(&builder->cache, key, error);
    if (!found)
        return false;
    bool is_hit = json_object_size(found) > 0;
    step_announce(run, is_hit ? " (cached)" : "");
    builder->steps_cached += is_hit;
    builder->steps_run += !is_hit;
    if (is_hit) {
        json_decref(run->state->disk);
        run->state->disk = g_steal_pointer(&found);
    } else {
        *ret_key = g_steal_pointer(&key);
    }
    return true;
}

bool step_advance(StepRun *run, json_t *disk)
{
    json_decref(run->state->disk);
    run->state->disk = disk;
    return disk != NULL;
}

/* Takes `request`. */
static json_t *open_blob(StepRun *run, const json_t *blob, json_t *request, GError **error)
{
    auto_json json_t *owned_request = request;
    json_t *disk = edit_blank_disk(run->builder, stage_state_disk_mib(run->state), error);
    if (disk)
        edit_disk(run->builder, &disk, json_incref(owned_request), json_get_string(blob, "id"),
                  error);
    return disk;
}

json_t *step_open_file(StepRun *run, const json_t *blob, const char *name, GError **error)
{
    return open_blob(run, blob, json_pack("{s:s, s:s}", "action", "file", "name", name), error);
}

json_t *step_open_tree(StepRun *run, const char *from, GError **error)
{
    if (from)
        return run->find_disk(run->builder, run->stage_index, from, error);
    const char *archive = run->step->archive_digest ?: run->builder->plan->context_digest;
    if (!archive)
        error_set(error, ERROR_INVALID, PLAN_LACKS_CONTEXT);
    auto_json json_t *blob = archive ? blob_find(&run->builder->cache, archive, error) : NULL;
    return blob ? open_blob(run, blob, json_pack("{s:s}", "action", "archive"), error) : NULL;
}
