#include "worker/warm/sizes.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/log.h"
#include "worker/sandbox/create.h"
#include "worker/settings.h"
#include "worker/state_dir.h"
#include "worker/warm/claim.h"
#include "worker/warm/pool.h"

#define FORMAT 1
#define SIZE_MAX_SET 1000

static GMutex lock;

/* Each entry is the parameters of a pool.set, keyed by what they resolve to. */
static json_t *read_entries(GError **error)
{
    g_autofree char *path = pool_path("warm.json");
    if (!file_exists(path))
        return json_object();
    auto_json json_t *document = state_read_document(path, FORMAT, error);
    json_t *entries = NULL;
    return document && json_read_object(document, "pools", JSON_REQUIRED, &entries, error)
               ? json_incref(entries)
               : NULL;
}

static Snapshot *apply(const json_t *params, GError **error)
{
    SandboxCall call;
    if (!sandbox_call_decode(params, &call, error))
        return NULL;
    g_autoptr(Snapshot) source = sandbox_find_source(&call, error);
    if (source)
        warm_set_size(source, CLAMP(call.pool_size, 0, SIZE_MAX_SET));
    return g_steal_pointer(&source);
}

bool warm_sizes_set(const json_t *params, GError **error)
{
    SCOPE_LOCK(&lock);
    auto_json json_t *entries = read_entries(error);
    g_autoptr(Snapshot) source = entries ? apply(params, error) : NULL;
    if (!source)
        return false;
    const Manifest *manifest = &source->manifest;
    auto_json json_t *identity =
        json_pack("[s, s, o]", source->is_base ? manifest->image : source->id,
                  manifest->machine.runtime->name, shape_to_json(manifest->shape));
    g_autofree char *key = json_format(identity);
    json_object_set_new(entries, key, json_deep_copy(params));
    auto_json json_t *document = json_pack("{s:i, s:O}", "format", FORMAT, "pools", entries);
    g_autofree char *path = pool_path("warm.json");
    return file_replace_json(path, document, error);
}

static void apply_or_log(const json_t *params)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Snapshot) source = apply(params, &error);
    /* What is not found belonged to a template that has been deleted. */
    if (!source && !error_is(error, ERROR_NOT_FOUND))
        log_warning("cannot set up a warm pool: %s", error->message);
}

static void *apply_stored(void *seed_image)
{
    SCOPE_LOCK(&lock);
    auto_json json_t *seed = sandbox_call_encode(
        &(SandboxCall){.source.image = seed_image, .pool_size = worker_settings.warm_min});
    apply_or_log(seed);
    g_autoptr(GError) error = NULL;
    auto_json json_t *entries = read_entries(&error);
    if (error)
        log_warning("%s", error->message);
    const char *key = NULL;
    json_t *params = NULL;
    json_object_foreach (entries, key, params)
        apply_or_log(params);
    return NULL;
}

static LocalSandbox *make_warm(Snapshot *source, GBytes *trust, int64_t *ret_cost, GError **error)
{
    g_autofree char *id = id_new(WARM_PREFIX);
    g_autoptr(HeldSandbox) sandbox = sandbox_new(id);
    sandbox->is_warm = true;
    if (!sandbox_clone(sandbox, source, error) || !claim_prepare(sandbox, trust, error) ||
        !cgroup_set_background(sandbox->vm->jail->name, false, error)) {
        sandbox_scrap(sandbox);
        return NULL;
    }
    *ret_cost = cgroup_private_memory(sandbox->vm->jail->name);
    return sandbox_ref(sandbox);
}

bool warm_sizes_start(const char *seed_image, GError **error)
{
    static const WarmFactory factory = {make_warm, sandbox_scrap};
    return warm_start(&factory, error) &&
           thread_start("pool-sizes", apply_stored, (void *)seed_image, error);
}
