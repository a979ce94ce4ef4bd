/* A sandbox has one disk. So for a RUN with bind or cache mounts, the editor first copies their
 * files into a folder of that disk, and the agent binds them to their targets. Afterwards the
 * editor copies each cache out, to a file of the build cache, and removes the folder. The disks in
 * between are dropped at once.
 *
 * A secret goes from the request to the guest's memory. No disk, key or row gets its value. */
#include "control/builds/run_step.h"

#include "control/builds/build_sandbox.h"
#include "control/builds/edit.h"
#include "control/guest/agent.h"
#include "model/template/run_mount.h"

#include <string.h>

#define STAGING_FOLDER ".space-mounts"
#define CACHE_FOLDER "/cache"

typedef struct {
    RunMount *spec;
    char *target;  /* NULL for a secret that is only a variable */
    char *staged;  /* where a bind's or a cache's files lie on the disk */
    json_t *from;  /* the file of the cache that has `source`; may be NULL */
    GBytes *value; /* of a secret; NULL if the build has not been given it */
} Mount;

static void mount_free(void *data)
{
    Mount *mount = data;
    run_mount_free(mount->spec);
    g_free(mount->target);
    g_free(mount->staged);
    json_decref(mount->from);
    g_bytes_unref(mount->value);
    g_free(mount);
}

static bool find_secret(const StepRun *run, Mount *mount, GError **error)
{
    const RunMount *spec = mount->spec;
    const char *base64 = json_get_string(run->builder->spec.secrets, spec->id);
    if (!base64)
        return !spec->is_required ||
               fail(error, ERROR_INVALID, "the build has not been given the secret `%.100s`",
                    spec->id);
    size_t size = 0;
    guchar *bytes = g_base64_decode(base64, &size);
    mount->value = g_bytes_new_take(bytes, size);
    if (!spec->target && !spec->env)
        mount->target = g_build_filename("/run/secrets", spec->id, NULL);
    return !spec->env || size == 0 || g_utf8_validate_len((const char *)bytes, size, NULL) ||
           fail(error, ERROR_INVALID, "the secret `%.100s` is not text, so it cannot be a variable",
                spec->id);
}

/* Adds the mount to `mounts`, and what the result may depend on to `inputs`. */
static bool open_mount(StepRun *run, const char *word, GPtrArray *mounts, json_t *inputs,
                       GError **error)
{
    g_autofree char *text = step_expand(run, word, error);
    RunMount *spec = text ? run_mount_parse(text, error) : NULL;
    if (!spec)
        return false;
    Mount *mount = g_new(Mount, 1);
    *mount = (Mount){spec, spec->target ? step_absolute_path(run, spec->target) : NULL};
    g_ptr_array_add(mounts, mount);
    if (g_strcmp0(mount->target, "/") == 0)
        return fail(error, ERROR_INVALID, "a mount cannot cover the root folder");
    if (spec->type == RUN_MOUNT_BIND || spec->type == RUN_MOUNT_CACHE)
        mount->staged = g_strdup_printf("/" STAGING_FOLDER "/%u", mounts->len);
    if (spec->type == RUN_MOUNT_SECRET && !find_secret(run, mount, error))
        return false;
    if ((spec->from || spec->type == RUN_MOUNT_BIND) &&
        !(mount->from = step_open_tree(run, spec->from, error)))
        return false;
    /* Of the context, only what is mounted counts. */
    auto_json json_t *contents = json_incref(json_object_get(mount->from, "id"));
    if (mount->from && !spec->from) {
        g_autofree char *pattern = step_pattern_for(spec->source);
        auto_json json_t *question =
            json_pack("{s:s, s:[s]}", "action", "digest", "sources", pattern);
        json_decref(contents);
        contents = edit_run(run->builder, &(Edit){question, json_get_string(mount->from, "id")},
                            NULL, error);
        if (!contents)
            return false;
    }
    json_array_append_new(inputs, json_pack("[s, O?, b]", text, contents, mount->value != NULL));
    return true;
}

/* A mount within another comes after it. */
static int compare_targets(const void *left, const void *right)
{
    return g_strcmp0((*(Mount *const *)left)->target, (*(Mount *const *)right)->target);
}

static char *key_of_cache(const Mount *mount)
{
    const RunMount *spec = mount->spec;
    return cache_key(json_pack("[s, s, I, I, I, s?, s]", "mount", spec->id, spec->uid, spec->gid,
                               spec->mode, json_get_string(mount->from, "id"), spec->source));
}

/* Puts the mount's files on a copy of `disk`. */
static json_t *stage_files(Builder *builder, const Mount *mount, const json_t *disk, GError **error)
{
    const RunMount *spec = mount->spec;
    g_autofree char *key = spec->type == RUN_MOUNT_CACHE ? key_of_cache(mount) : NULL;
    auto_json json_t *kept = key ? cache_find(&builder->cache, key, error) : json_object();
    if (!kept)
        return NULL;
    bool is_kept = json_object_size(kept) > 0;
    const char *source = json_get_string(is_kept ? kept : mount->from, "id");
    auto_json json_t *request =
        source ? json_pack("{s:s, s:s, s:s}", "action", "graft", "from",
                           is_kept ? CACHE_FOLDER : spec->source, "to", mount->staged)
               : json_pack("{s:s, s:s, s:o, s:I}", "action", "folder", "path", mount->staged,
                           "owner", json_sprintf("%" PRId64 ":%" PRId64, spec->uid, spec->gid),
                           "mode", spec->mode);
    return edit_into_cache(builder, NULL, &(Edit){request, source, disk}, error);
}

static bool keep_cache(const StepRun *run, const Mount *mount, const json_t *disk, GError **error)
{
    auto_json json_t *blank =
        edit_blank_disk(run->builder, stage_state_disk_mib(run->state), error);
    auto_json json_t *request =
        json_pack("{s:s, s:s, s:s}", "action", "graft", "from", mount->staged, "to", CACHE_FOLDER);
    g_autofree char *key = key_of_cache(mount);
    Edit edit = {request, json_get_string(disk, "id"), blank};
    auto_json json_t *kept = blank ? edit_into_cache(run->builder, key, &edit, error) : NULL;
    return kept != NULL;
}

static bool mount_in_guest(const char *sandbox_id, const Mount *mount, GError **error)
{
    const RunMount *spec = mount->spec;
    g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_ACCESS, error);
    if (!call)
        return false;
    FrameWriter *request = agent_begin(call, REQUEST_BUILD_MOUNT);
    frame_put_u32(request, mount->staged  ? BUILD_MOUNT_BIND
                           : mount->value ? BUILD_MOUNT_FILE
                                          : BUILD_MOUNT_TMPFS);
    frame_put_string(request, mount->target);
    frame_put_string(request, mount->staged);
    frame_put_u32(request, spec->is_read_only || mount->value);
    frame_put_u32(request, (uint32_t)spec->uid);
    frame_put_u32(request, (uint32_t)spec->gid);
    frame_put_u32(request, (uint32_t)spec->mode);
    frame_put_u64(request, (uint64_t)spec->size);
    if (mount->value && g_bytes_get_size(mount->value) > 0)
        frame_put_rest(request, g_bytes_get_data(mount->value, NULL),
                       g_bytes_get_size(mount->value));
    return agent_expect(call, REPLY_OK, &(Frame){0}, error);
}

static bool mount_all(const char *sandbox_id, void *data, GError **error)
{
    const GPtrArray *mounts = data;
    for (size_t i = 0; i < mounts->len; i++) {
        const Mount *mount = mounts->pdata[i];
        if (mount->target && (mount->spec->type != RUN_MOUNT_SECRET || mount->value) &&
            !mount_in_guest(sandbox_id, mount, error))
            return fail_prefix(error, "--mount");
    }
    return true;
}

static json_t *secret_variables(const GPtrArray *mounts)
{
    json_t *env = json_object();
    for (size_t i = 0; i < mounts->len; i++) {
        const Mount *mount = mounts->pdata[i];
        if (mount->value && mount->spec->env)
            json_object_set_new(env, mount->spec->env,
                                json_stringn(g_bytes_get_data(mount->value, NULL) ?: "",
                                             g_bytes_get_size(mount->value)));
    }
    return env;
}

/* `passing` gets the disks in between. */
static json_t *run_with_mounts(StepRun *run, BuildCommand command, GPtrArray *mounts,
                               const char *key, json_t *passing, GError **error)
{
    Builder *builder = run->builder;
    for (size_t i = 0; i < mounts->len; i++) {
        const Mount *mount = mounts->pdata[i];
        if (mount->staged &&
            json_array_append_new(
                passing, command.disk = stage_files(builder, mount, command.disk, error)) < 0)
            return NULL;
    }
    if (json_array_size(passing) == 0)
        return build_sandbox_run(builder, &command, key, error);
    json_t *disk = build_sandbox_run(builder, &command, NULL, error);
    if (json_array_append_new(passing, disk) < 0)
        return NULL;
    for (size_t i = 0; i < mounts->len; i++) {
        const Mount *mount = mounts->pdata[i];
        if (mount->spec->type == RUN_MOUNT_CACHE && !mount->spec->is_read_only &&
            !keep_cache(run, mount, disk, error))
            return NULL;
    }
    auto_json json_t *request = json_pack("{s:s, s:s}", "action", "remove", "name", STAGING_FOLDER);
    return edit_into_cache(builder, key,
                           &(Edit){request, .base = disk, .baseline = run->state->disk}, error);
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

bool run_step_apply(StepRun *run, GError **error)
{
    const Step *step = run->step;
    auto_json json_t *words = step_expand_all(run, step->words, WORDS_LITERAL, error);
    if (!words)
        return false;
    auto_json json_t *command = build_sandbox_command(run->state->settings, words, !step->is_argv);
    json_object_set(command, "env", run->variables);
    if (step->user)
        json_object_set_new(command, "user", json_text(step->user));
    /* A command can succeed although it was denied a host, as `apt-get update` does. */
    json_t *policy = step->is_offline ? NULL : run->builder->spec.network_policy;
    auto_json json_t *inputs = json_pack("[O, O?]", command, policy);
    g_autoptr(GPtrArray) mounts = g_ptr_array_new_with_free_func(mount_free);
    for (size_t i = 0; i < step->mounts->len; i++)
        if (!open_mount(run, step->mounts->pdata[i], mounts, inputs, error))
            return false;
    g_autofree char *key = NULL;
    if (!step_try_cache(run, g_steal_pointer(&inputs), run->state->is_forced, &key, error))
        return false;
    if (!key)
        return true;

    add_proxy_arguments(run->builder->plan, run->variables);
    g_ptr_array_sort(mounts, compare_targets);
    auto_json json_t *secrets = secret_variables(mounts);
    BuildCommand to_run = {run->state->disk, run->state->shape, command, secrets,
                           step->is_offline, mount_all,         mounts};
    to_run.shape.disk_mib = stage_state_disk_mib(run->state);
    auto_json json_t *passing = json_array();
    json_t *disk = run_with_mounts(run, to_run, mounts, key, passing, error);
    for (size_t i = 0; i < json_array_size(passing); i++)
        cache_discard(&run->builder->cache, json_array_get(passing, i));
    return step_advance(run, disk);
}
