#include "control/builds/stage.h"

#include "control/builds/blob.h"
#include "control/builds/build_sandbox.h"
#include "control/builds/edit.h"
#include "control/builds/origin.h"
#include "model/template/config_step.h"
#include "model/template/dockerfile.h"
#include "model/template/manifest.h"
#include "model/template/words.h"

#include <string.h>

#define EXPANDED_BYTES_MAX (4 << 20)

typedef struct {
    Builder *builder;
    size_t stage_index;
    const Step *step;
    StageState *state;
    json_t *variables; /* as they were before the step */
    size_t expanded_size;
} StepRun;

/* Steps and stages call each other. A result is borrowed, and built on first use. */
static const StageState *stage_result(Builder *builder, size_t index, GError **error);
/* What `COPY --from=name` reads, in the stage at `index`: a file of the cache. */
static json_t *stage_find_disk(Builder *builder, size_t index, const char *name, GError **error);

static json_t *variables_of(const json_t *arguments, const json_t *env)
{
    json_t *variables = json_copy((json_t *)arguments);
    json_object_update(variables, (json_t *)env);
    return variables;
}

static char *expand_as(StepRun *run, const char *word, WordSyntax syntax, GError **error)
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

static char *expand(StepRun *run, const char *word, GError **error)
{
    return expand_as(run, word, run->step->syntax, error);
}

static json_t *expand_words(StepRun *run, WordSyntax syntax, GError **error)
{
    auto_json json_t *words = json_array();
    for (size_t i = 0; i < run->step->words->len; i++) {
        g_autofree char *word = expand_as(run, run->step->words->pdata[i], syntax, error);
        if (!word)
            return NULL;
        json_array_append_new(words, json_string(word));
    }
    return g_steal_pointer(&words);
}

static const char *word_at(const json_t *words, size_t index)
{
    return json_string_value(json_array_get(words, index));
}

static char *absolute_path(const StepRun *run, const char *path)
{
    const char *workdir = json_get_string(run->state->settings, "workdir");
    return g_canonicalize_filename(path, workdir ? workdir : "/");
}

static void announce(const StepRun *run, const char *remark)
{
    build_log_step(run->builder->log, "%s: %s%s", run->step->place, run->step->title, remark);
}

/* Moves the stage on to the step's result if the cache has that. Takes `inputs`. Otherwise
 * sets *ret_key, under which the caller is to make it. */
static bool try_cache(StepRun *run, json_t *inputs, bool is_forced, char **ret_key, GError **error)
{
    Builder *builder = run->builder;
    g_autofree char *key =
        cache_key(json_pack("[s, o]", json_get_string(run->state->disk, "id"), inputs));
    auto_json json_t *found = is_forced ? json_object() : cache_find(&builder->cache, key, error);
    if (!found)
        return false;
    bool is_hit = json_object_size(found) > 0;
    announce(run, is_hit ? " (cached)" : "");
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

/* Takes `disk`; NULL returns false. */
static bool advance(StepRun *run, json_t *disk)
{
    json_decref(run->state->disk);
    run->state->disk = disk;
    return disk != NULL;
}

/* As in Docker, these need no ARG, and stay out of the cache's key. */
static void add_proxy_arguments(const Plan *plan, json_t *env)
{
    static const char *const names[] = {"http_proxy", "https_proxy", "ftp_proxy",
                                        "all_proxy",  "no_proxy",    NULL};
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (plan->arguments, name, value) {
        g_autofree char *lower = g_ascii_strdown(name, -1);
        if (g_strv_contains(names, lower) && !json_object_get(env, name))
            json_object_set(env, name, value);
    }
}

static bool apply_run(StepRun *run, GError **error)
{
    const Step *step = run->step;
    const json_t *settings = run->state->settings;
    auto_json json_t *words = expand_words(run, WORDS_LITERAL, error);
    if (!words)
        return false;
    auto_json json_t *command = build_sandbox_command(settings, words, !step->is_argv);
    json_object_set(command, "env", run->variables);
    if (step->user)
        json_object_set_new(command, "user", json_text(step->user));
    g_autofree char *key = NULL;
    /* A command can succeed although it was denied a host, as `apt-get update` does. */
    json_t *policy = step->is_offline ? NULL : run->builder->spec.network_policy;
    json_t *inputs = json_pack("[O, O?]", command, policy);
    if (!try_cache(run, inputs, run->state->is_forced, &key, error))
        return false;
    add_proxy_arguments(run->builder->plan, run->variables);
    return !key || advance(run, build_sandbox_run(run->builder, run->state, command,
                                                  step->is_offline, key, error));
}

static json_t *open_upload(StepRun *run, const char *name, json_t *request, GError **error)
{
    Builder *builder = run->builder;
    auto_json json_t *owned_request = request;
    auto_json json_t *blob = blob_find(&builder->cache, name, error);
    json_t *disk = blob ? edit_blank_disk(builder, stage_state_disk_mib(run->state), error) : NULL;
    if (disk)
        edit_disk(builder, &disk, json_incref(owned_request), json_get_string(blob, "id"), error);
    return disk;
}

static json_t *open_source(StepRun *run, const json_t *sources, GError **error)
{
    const Step *step = run->step;
    if (step->from) {
        g_autofree char *name = expand(run, step->from, error);
        return name ? stage_find_disk(run->builder, run->stage_index, name, error) : NULL;
    }
    if (step->file_digest)
        return open_upload(run, step->file_digest,
                           json_pack("{s:s, s:s}", "action", "file", "name", word_at(sources, 0)),
                           error);
    const char *archive =
        step->archive_digest ? step->archive_digest : run->builder->plan->context_digest;
    if (archive)
        return open_upload(run, archive, json_pack("{s:s}", "action", "archive"), error);
    error_set(error, ERROR_INVALID, PLAN_LACKS_CONTEXT);
    return NULL;
}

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
            content = expanded = expand_as(run, text, document->syntax, error);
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
    g_autofree char *owner = expand(run, run->step->user ? run->step->user : "", error);
    g_autofree char *mode =
        owner ? expand(run, run->step->mode ? run->step->mode : "", error) : NULL;
    if (!mode)
        return false;
    guint64 bits = 0;
    if (*mode && !g_ascii_string_to_unsigned(mode, 8, 0, 07777, &bits, NULL))
        return fail(error, ERROR_INVALID, "the mode `%.40s` is not octal, as 755 is", mode);
    if (*mode)
        json_object_set_new(request, "mode", json_integer((json_int_t)bits));
    if (*owner)
        json_object_set_new(request, "owner", json_string(owner));
    return true;
}

static json_t *copy_request(StepRun *run, GError **error)
{
    auto_json json_t *sources = expand_words(run, run->step->syntax, error);
    if (!sources)
        return NULL;
    size_t last = json_array_size(sources) - 1;
    const char *given = word_at(sources, last);
    bool is_folder = !*given || g_str_equal(given, ".") || g_str_has_suffix(given, "/") ||
                     g_str_has_suffix(given, "/.");
    g_autofree char *destination = absolute_path(run, given);
    json_array_remove(sources, last);
    auto_json json_t *request =
        json_pack("{s:s, s:O, s:s+, s:b, s:b}", "action", "copy", "sources", sources, "destination",
                  destination, is_folder ? "/" : "", "keeps_owners", run->step->from != NULL,
                  "extracts", run->step->extracts);
    return add_documents(run, request, error) && add_owner_and_mode(run, request, error)
               ? g_steal_pointer(&request)
               : NULL;
}

/* The key holds what would be copied, not where it is from: other files may change freely. */
static bool apply_copy(StepRun *run, GError **error)
{
    auto_json json_t *request = copy_request(run, error);
    if (!request)
        return false;
    json_t *sources = json_object_get(request, "sources");
    auto_json json_t *source = NULL;
    auto_json json_t *survey = NULL;
    if (json_array_size(sources) > 0) {
        auto_json json_t *question =
            json_pack("{s:s, s:O}", "action", "digest", "sources", sources);
        source = open_source(run, sources, error);
        Edit reading = {question, json_get_string(source, "id")};
        survey = source ? edit_run(run->builder, &reading, NULL, error) : NULL;
        if (!survey)
            return false;
    }
    g_autofree char *key = NULL;
    if (!try_cache(run, json_pack("[O, O?]", request, survey), false, &key, error))
        return false;
    Edit edit = {request, json_get_string(source, "id"), run->state->disk};
    return !key || advance(run, edit_into_cache(run->builder, key, &edit, error));
}

/* Gives `arguments` those that an ARG step declares. */
static bool step_declare(Builder *builder, const Step *step, json_t *arguments, const json_t *env,
                         GError **error)
{
    const Plan *plan = builder->plan;
    for (size_t i = 0; i < step->words->len; i++) {
        g_auto(GStrv) pair = g_strsplit(step->words->pdata[i], "=", 2);
        auto_json json_t *value = json_incref(json_object_get(plan->arguments, pair[0]));
        if (!value && pair[1]) {
            auto_json json_t *variables = variables_of(arguments, env);
            g_autofree char *text =
                word_expand(pair[1], step->syntax, plan->escape, variables, error);
            if (!text)
                return false;
            value = json_text(text);
        }
        json_t *chosen = value ? value : json_object_get(builder->globals, pair[0]);
        if (chosen)
            json_object_set(arguments, pair[0], chosen);
        if (!fields_check_env(arguments, error) || !builder_check(builder, error))
            return false;
    }
    return true;
}

static bool set_env(json_t *env, const json_t *words, GError **error)
{
    for (size_t i = 0; i + 1 < json_array_size(words); i += 2)
        json_object_set(env, word_at(words, i), json_array_get(words, i + 1));
    return fields_check_env(env, error);
}

static bool set_workdir(StepRun *run, const char *given, GError **error)
{
    json_t *settings = run->state->settings;
    g_autofree char *path = absolute_path(run, given);
    json_object_set_new(settings, "workdir", json_string(path));
    json_t *request = json_pack("{s:s, s:s, s:s*}", "action", "folder", "path", path, "owner",
                                json_get_string(settings, "user"));
    return edit_disk(run->builder, &run->state->disk, request, NULL, error);
}

static bool set_config(StepRun *run, json_t *words, GError **error)
{
    const Step *step = run->step;
    json_t *settings = run->state->settings;
    bool uses_shell = (step->kind == STEP_CMD || step->kind == STEP_ENTRYPOINT) && !step->is_argv;
    auto_json json_t *all = build_sandbox_arguments(settings, words, uses_shell);
    json_t *config = config_step_apply(json_object_get(settings, "config"), step, all, error);
    return json_object_set_new(settings, "config", config) == 0;
}

static bool apply_setting(StepRun *run, GError **error)
{
    const Step *step = run->step;
    json_t *settings = run->state->settings;
    json_t *env = json_object_get(settings, "env");
    announce(run, "");
    if (step->kind == STEP_ARG)
        return step_declare(run->builder, step, run->state->arguments, env, error);
    auto_json json_t *words = expand_words(run, step->syntax, error);
    if (!words)
        return false;
    if (step->kind == STEP_ENV)
        return set_env(env, words, error);
    if (step->kind == STEP_WORKDIR)
        return set_workdir(run, word_at(words, 0), error);
    if (step->kind >= STEP_CMD)
        return set_config(run, words, error);
    if (step->kind == STEP_SHELL)
        json_object_set(settings, "shell", words);
    else if (step->kind == STEP_USER)
        json_object_set_new(settings, "user",
                            json_string(*word_at(words, 0) ? word_at(words, 0) : "root"));
    return true;
}

static bool step_apply(Builder *builder, size_t stage_index, const Step *step, StageState *state,
                       GError **error)
{
    auto_json json_t *variables =
        variables_of(state->arguments, json_object_get(state->settings, "env"));
    StepRun run = {builder, stage_index, step, state, variables};
    state->is_forced |= step->is_forced;
    if (step->kind == STEP_RUN)
        return apply_run(&run, error);
    return step->kind == STEP_COPY ? apply_copy(&run, error) : apply_setting(&run, error);
}

static char *expand_globals(const Builder *builder, const Stage *stage, const char *word,
                            GError **error)
{
    return word_expand(word, stage->syntax, builder->plan->escape, builder->globals, error);
}

static bool check_platform(const Builder *builder, const Stage *stage, GError **error)
{
    g_autofree char *platform =
        expand_globals(builder, stage, stage->platform ? stage->platform : "", error);
    return platform && image_platform_check(platform, error);
}

static StageState *open_stage(Builder *builder, size_t index, GError **error)
{
    const Stage *stage = builder->plan->stages->pdata[index];
    builder->place = stage->place;
    g_autofree char *origin = expand_globals(builder, stage, stage->origin, error);
    if (!origin || !check_platform(builder, stage, error))
        return NULL;
    int earlier =
        stage->origin_kind == ORIGIN_ANY ? plan_find_stage(builder->plan, origin, index) : -1;
    const StageState *parent = earlier >= 0 ? stage_result(builder, (size_t)earlier, error) : NULL;
    if (earlier >= 0 && !parent)
        return NULL;
    build_log_step(builder->log, "%s: FROM %.300s", stage->place, origin);
    return parent ? stage_state_copy(parent)
                  : origin_open(builder, stage->origin_kind, origin, stage->layers, error);
}

/* The ONBUILD instructions of what the stage starts from. The stage does not inherit them. */
static bool run_triggers(Builder *builder, size_t index, StageState *state, GError **error)
{
    auto_json json_t *before = json_incref(json_object_get(state->settings, "config"));
    ImageConfig config = image_config_decode(before);
    const json_t *triggers = g_steal_pointer(&config.on_build);
    json_object_set_new(state->settings, "config", codec_encode(&image_config_codec, &config));
    if (json_array_size(triggers) > PLAN_STEPS_MAX)
        return fail(error, ERROR_INVALID, "the image has over %d triggers", PLAN_STEPS_MAX);
    for (size_t i = 0; i < json_array_size(triggers); i++) {
        g_autoptr(Plan) plan = dockerfile_parse_trigger(word_at(triggers, i), error);
        if (!plan)
            return false;
        const Stage *stage = plan->stages->pdata[0];
        if (!builder_check(builder, error) ||
            !step_apply(builder, index, stage->steps->pdata[0], state, error))
            return fail_prefix(error, "ONBUILD");
    }
    return true;
}

static const StageState *stage_result(Builder *builder, size_t index, GError **error)
{
    if (builder->stages[index])
        return builder->stages[index];
    const Stage *stage = builder->plan->stages->pdata[index];
    g_autoptr(StageState) state = open_stage(builder, index, error);
    if (!state)
        return NULL;
    /* Docker runs them at a FROM, even if no step follows. */
    bool builds_on_it = stage->origin_kind == ORIGIN_ANY || stage->steps->len > 0;
    builder->place = stage->place;
    if (builds_on_it && !run_triggers(builder, index, state, error))
        return NULL;
    for (size_t i = 0; i < stage->steps->len; i++) {
        const Step *step = stage->steps->pdata[i];
        builder->place = step->place;
        if (!builder_check(builder, error) || !step_apply(builder, index, step, state, error))
            return NULL;
    }
    builder->stages[index] = g_steal_pointer(&state);
    return builder->stages[index];
}

static json_t *stage_find_disk(Builder *builder, size_t index, const char *name, GError **error)
{
    const Plan *plan = builder->plan;
    gint64 number = plan_find_stage(plan, name, plan->stages->len);
    if (number < 0 && !g_ascii_string_to_signed(name, 10, 0, INT32_MAX, &number, NULL)) {
        g_autoptr(StageState) other = origin_open(builder, ORIGIN_ANY, name, NULL, error);
        return other ? json_incref(other->disk) : NULL;
    }
    if ((size_t)number >= index) {
        error_set(error, ERROR_INVALID, "`%s` is not an earlier stage", name);
        return NULL;
    }
    const char *place = builder->place;
    const StageState *result = stage_result(builder, (size_t)number, error);
    if (!result)
        return NULL;
    builder->place = place;
    return json_incref(result->disk);
}

const StageState *stages_build(Builder *builder, GError **error)
{
    builder->globals = json_pack("{ss, ss, ss, ss, ss, ss}", "TARGETPLATFORM", "linux/amd64",
                                 "TARGETOS", "linux", "TARGETARCH", "amd64", "BUILDPLATFORM",
                                 "linux/amd64", "BUILDOS", "linux", "BUILDARCH", "amd64");
    for (size_t i = 0; i < builder->plan->preamble->len; i++) {
        const Step *step = builder->plan->preamble->pdata[i];
        builder->place = step->place;
        if (!step_declare(builder, step, builder->globals, NULL, error))
            return NULL;
    }
    return stage_result(builder, builder->plan->stages->len - 1, error);
}
