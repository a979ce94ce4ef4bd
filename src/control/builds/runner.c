#include "control/builds/runner.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/log.h"
#include "base/public_error.h"
#include "base/thread.h"
#include "control/builds/build_sandbox.h"
#include "control/builds/edit.h"
#include "control/builds/settings.h"
#include "control/builds/stage.h"
#include "control/guest/command.h"
#include "control/idle/uptime.h"
#include "control/node/archives.h"
#include "control/node/node.h"
#include "control/node/roster.h"
#include "control/service/service.h"
#include "control/template/catalog.h"
#include "control/tenancy/quota.h"
#include "rpc/image_methods.h"
#include "store/replica.h"
#include "store/store.h"

#define COLLECTION_PERIOD MINUTES(1)
#define BUILD_LIFETIME HOURS(24 * 7)

/* Records the outcome, and lets go of all that the build holds. */
static bool end_build(const char *id, const BuildOutcome *outcome, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    return transaction && build_complete(id, outcome, error) && build_sandbox_close(id, error) &&
           cache_unpin_all(id, error) && store_commit(transaction, error);
}

/* ---- Publishing the result. */

typedef struct {
    Builder *builder;
    const StageState *result;
    json_t *image; /* a file of the cache */
    char *inputs;
    char *snapshot_id;
    Shape shape;
} Publication;

static void publication_done(Publication *publication)
{
    json_decref(publication->image);
    g_free(publication->inputs);
    g_free(publication->snapshot_id);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Publication, publication_done)

/* A fresh filesystem is small, so a sandbox may ask for any disk that the files fit on; and it
 * holds no trace of what a step deleted. */
static json_t *compact(const char *id, void *data, GError **error)
{
    const Publication *publication = data;
    Builder *builder = publication->builder;
    const char *source = json_get_string(publication->result->disk, "id");
    build_log_step(builder->log, "making the filesystem");
    auto_json json_t *question = json_pack("{s:s}", "action", "measure");
    auto_json json_t *size = edit_run(builder, &(Edit){question, source}, NULL, error);
    if (!size)
        return NULL;
    auto_json json_t *request = json_pack("{s:s}", "action", "clone");
    BlankDisk blank = {stage_state_disk_mib(publication->result), json_get_int(size, "file_bytes"),
                       json_get_int(size, "file_count")};
    auto_json json_t *reply =
        edit_run(builder, &(Edit){request, source, .blank = blank}, id, error);
    return reply ? node_ask_image(builder->cache.node_id, WORKER_IMAGE_DIGEST, &(ImageCall){id},
                                  error)
                 : NULL;
}

/* An image's layers need no copy, which would end their sharing with other images. The editor alone
 * has written them, so erasing the free blocks removes what upper layers deleted. */
static json_t *trim(const char *id, void *data, GError **error)
{
    const Publication *publication = data;
    Builder *builder = publication->builder;
    const StageState *result = publication->result;
    auto_json json_t *blank = edit_blank_disk(builder, stage_state_disk_mib(result), error);
    auto_json json_t *request = json_pack("{s:s}", "action", "trim");
    auto_json json_t *reply =
        blank ? edit_run(builder, &(Edit){request, .base = result->disk}, id, error) : NULL;
    json_t *facts = reply ? edit_facts(reply, blank) : NULL;
    json_object_set_new(facts, "digest", json_string(result->layers_digest));
    return facts;
}

static json_t *final_image(Publication *publication, GError **error)
{
    const CacheUser *cache = &publication->builder->cache;
    const char *disk_id = json_get_string(publication->result->disk, "id");
    bool is_only_layers = g_str_equal(disk_id, publication->result->layers_disk_id);
    g_autofree char *key =
        cache_key(json_pack("[s, s]", is_only_layers ? "trim" : "compact", disk_id));
    auto_json json_t *found = cache_find(cache, key, error);
    if (!found || json_object_size(found) > 0)
        return g_steal_pointer(&found);
    return cache_make(cache, key, is_only_layers ? trim : compact, publication, error);
}

/* The release that these inputs gave before, or an empty object. */
static json_t *find_same(const Publication *publication, GError **error)
{
    return store_row(SQL("SELECT id, digest FROM releases WHERE template_id = $1 AND inputs = $2"
                         " ORDER BY id DESC LIMIT 1",
                         SQL_TEXT(publication->builder->template_id),
                         SQL_TEXT(publication->inputs)),
                     error);
}

static json_t *insert_release(const Publication *publication, GError **error)
{
    const Builder *builder = publication->builder;
    ResourceUse more = {.stored_mib = json_get_int(publication->image, "size_bytes") / MIB(1)};
    if (!quota_check(builder->caller.organization_id, more, error))
        return NULL;
    g_autofree char *digest =
        cache_key(json_pack("[s, s?]", publication->inputs, publication->snapshot_id));
    return catalog_add_release(
        &(NewRelease){builder->template_id, digest, publication->inputs,
                      json_get_string(publication->image, "id"), publication->snapshot_id,
                      builder->cache.node_id, builder->spec.start_command,
                      builder->spec.ready_command, publication->result->settings,
                      publication->shape, json_get_int(publication->image, "size_bytes")},
        error);
}

static bool complete(const Builder *builder, const json_t *release, GError **error)
{
    const char *release_id = json_get_string(release, "id");
    for (size_t i = 0; i < json_array_size(builder->spec.tags); i++)
        if (!catalog_tag(&builder->caller, release_id,
                         json_string_value(json_array_get(builder->spec.tags, i)), error))
            return false;
    BuildOutcome outcome = {builder->steps_run, builder->steps_cached, release_id,
                            json_get_string(release, "digest")};
    return catalog_describe(builder->template_id, builder->spec.description, error) &&
           end_build(builder->cache.build_id, &outcome, error);
}

static bool warm_up(Publication *publication, GError **error)
{
    Builder *builder = publication->builder;
    builder->steps_run++;
    publication->snapshot_id = build_sandbox_warm_up(builder, publication->result,
                                                     json_get_string(publication->image, "id"),
                                                     &publication->shape, error);
    return publication->snapshot_id != NULL;
}

/* In a cluster, a release outlives the worker that built it. */
static bool store_image(const Publication *publication, GError **error)
{
    if (!nodes_are_remote())
        return true;
    g_autofree char *name = archives_name(NULL, json_get_string(publication->image, "id"));
    g_autofree char *id = archives_store(publication->builder->cache.node_id, name, NULL, error);
    return id != NULL;
}

/* Every command inherits them, so with any that it refuses the release would be of no use. */
static bool check_settings(const json_t *settings, GError **error)
{
    return command_check(&(Command){.arguments = (const char *[]){"true", NULL},
                                    .env = json_object_get(settings, "env"),
                                    .user = json_get_string(settings, "user"),
                                    .cwd = json_get_string(settings, "workdir")},
                         error);
}

/* Adds the build's services to those of its base. Each sandbox must be able to have them. */
static bool add_services(const BuildSpec *spec, json_t *settings, GError **error)
{
    auto_json json_t *services = json_array();
    services_merge(services, json_object_get(settings, "services"));
    services_merge(services, spec->services);
    if (json_array_size(services) == 0)
        return true;
    json_object_set(settings, "services", services);
    Release release = {.config = image_config_decode(json_object_get(settings, "config")),
                       .services = services,
                       .start_command = spec->start_command};
    auto_json json_t *admitted = services_for_create(&release, NULL, false, error);
    return admitted != NULL;
}

/* Makes the release and completes the build, in one transaction. */
static bool publish(Builder *builder, const StageState *result, GError **error)
{
    const BuildSpec *spec = &builder->spec;
    g_auto(Publication) publication = {builder, result, .shape = result->shape};
    builder->place = "finalize";
    if (!check_settings(result->settings, error) || !add_services(spec, result->settings, error) ||
        !(publication.image = final_image(&publication, error)))
        return false;
    const char *content =
        json_get_string(json_object_get(publication.image, "facts_json"), "digest");
    publication.inputs = cache_key(json_pack("[s, O, o, s?, s?]", content, result->settings,
                                             shape_to_json(result->shape), spec->start_command,
                                             spec->ready_command));
    auto_json json_t *release = result->is_forced ? json_object() : find_same(&publication, error);
    bool is_new = json_object_size(release) == 0;
    if (!release ||
        (is_new && (spec->start_command || spec->ready_command) && !warm_up(&publication, error)))
        return false;

    build_log_step(builder->log, is_new ? "publishing the release" : "nothing has changed");
    if (!store_image(&publication, error))
        return false;
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction)
        return false;
    if (is_new) {
        json_decref(release);
        release = insert_release(&publication, error);
    }
    return release && complete(builder, release, error) && store_commit(transaction, error);
}

/* ---- Running a build. */

static GMutex slots_lock;
static GCond slot_freed;
static int64_t slots_taken;

static void builder_free(Builder *builder)
{
    for (size_t i = 0; i < G_N_ELEMENTS(builder->stages); i++)
        stage_state_free(builder->stages[i]);
    json_decref(builder->globals);
    subscription_free(builder->cancellation);
    claim_free(builder->claim);
    build_log_free(builder->log);
    plan_free(builder->plan);
    json_decref(builder->kept);
    g_free(builder);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Builder, builder_free)

static void wake_the_waiting(G_GNUC_UNUSED const char *canceled_id)
{
    SCOPE_LOCK(&slots_lock);
    g_cond_broadcast(&slot_freed);
}

static bool take_slot(Builder *builder, GError **error)
{
    SCOPE_LOCK(&slots_lock);
    while (slots_taken >= build_settings.concurrency) {
        if (!builder_check(builder, error))
            return false;
        g_cond_wait(&slot_freed, &slots_lock);
    }
    slots_taken++;
    return true;
}

static void free_slot(void)
{
    SCOPE_LOCK(&slots_lock);
    slots_taken--;
    g_cond_signal(&slot_freed);
}

static bool carry_out(Builder *builder, GError **error)
{
    builder->deadline = deadline_in(MINUTES(build_settings.timeout_minutes));
    if (!build_set_running(builder->cache.build_id, error) || !cache_verify(&builder->cache, error))
        return false;
    const StageState *result = stages_build(builder, error);
    return result && publish(builder, result, error);
}

static void *run_build(void *data)
{
    g_autoptr(Builder) builder = data;
    const char *id = builder->cache.build_id;
    g_autoptr(GError) cause = NULL;
    if (take_slot(builder, &cause)) {
        bool has_succeeded = carry_out(builder, &cause);
        free_slot();
        if (has_succeeded)
            return NULL;
    }
    if (builder->place)
        error_prefix(&cause, "%s", builder->place);
    auto_json json_t *message = error_public_message(cause);
    build_log_error(builder->log, json_string_value(message));
    g_autoptr(GError) error = NULL;
    BuildOutcome outcome = {builder->steps_run, builder->steps_cached,
                            .error = json_string_value(message), builder->place};
    if (!end_build(id, &outcome, &error))
        log_error("%s: cannot record its failure: %s", id, error->message);
    return NULL;
}

/* Takes `value`, and returns it for as long as the builder lives. */
static json_t *keep(Builder *builder, json_t *value)
{
    return json_array_append_new(builder->kept, value) == 0 ? value : NULL;
}

static const char *keep_text(Builder *builder, const char *text)
{
    return text ? json_string_value(keep(builder, json_text(text))) : NULL;
}

static json_t *policy_for(const BuildSpec *spec, const json_t *template)
{
    json_t *own = json_object_get(template, "network_policy_json");
    if (spec->network_policy || own)
        return json_deep_copy(spec->network_policy ? spec->network_policy : own);
    return json_pack("{s:{s:s}}", "egress", "default_action",
                     spec->is_open_by_default ? "allow" : "deny");
}

static void keep_spec(Builder *builder, const BuildSpec *spec, const json_t *template)
{
    g_autofree char *new_id = id_new(BUILD_ID_PREFIX);
    builder->spec = (BuildSpec){
        .template = keep_text(builder, spec->template),
        .id = keep_text(builder, spec->id ? spec->id : new_id),
        .tags = keep(builder, json_array_size(spec->tags) ? json_deep_copy(spec->tags)
                                                          : json_pack("[s]", "latest")),
        .shape = spec->shape,
        .description = keep_text(builder, spec->description),
        .start_command = keep_text(builder, spec->start_command),
        .ready_command = keep_text(builder, spec->ready_command),
        .services = keep(builder, json_deep_copy(spec->services)),
        .network_policy = keep(builder, policy_for(spec, template)),
        .logins = keep(builder, json_deep_copy(spec->logins)),
        .secrets = keep(builder, json_deep_copy(spec->secrets)),
        .credentials = keep(builder, json_deep_copy(spec->credentials)),
        .is_forced = spec->is_forced,
    };
    builder->has_own_policy = spec->network_policy != NULL;
    builder->template_id = keep_text(builder, json_get_string(template, "id"));
}

static bool check_spec(const BuildSpec *spec, GError **error)
{
    return catalog_check_tags(spec->tags, error) &&
           catalog_check_description(spec->description, error) &&
           fields_check_shape(spec->shape, error);
}

static bool admit(Builder *builder, const BuildSpec *spec, GError **error)
{
    g_autofree char *node_id = check_spec(spec, error) ? roster_choose_first(error) : NULL;
    g_autoptr(Transaction) transaction = node_id ? store_begin(STORE_DURABLE, error) : NULL;
    auto_json json_t *template =
        transaction ? catalog_lock(&builder->caller, spec->template, error) : NULL;
    if (!template)
        return false;
    keep_spec(builder, spec, template);
    const char *id = builder->spec.id;
    builder->cache = (CacheUser){builder->caller.organization_id, keep_text(builder, node_id), id};
    builder->log = build_log_new(id);
    for (void *at = json_object_iter(spec->secrets); at;
         at = json_object_iter_next(spec->secrets, at))
        build_log_hide(builder->log, json_string_value(json_object_iter_value(at)));
    builder->claim = claim_take(id, 0, error);
    builder->cancellation =
        builder->claim ? bus_subscribe(TOPIC_BUILD_CANCELLATION, id, error) : NULL;
    return builder->cancellation &&
           build_insert(&builder->caller, id, builder->template_id, error) &&
           store_commit(transaction, error);
}

json_t *build_submit(const Caller *caller, const BuildSpec *spec, Plan *plan, GError **error)
{
    g_autoptr(Builder) builder = g_new(Builder, 1);
    *builder = (Builder){
        .kept = json_array(), .plan = plan, .caller = *caller, .deadline = DEADLINE_NEVER};
    if (!admit(builder, spec, error))
        return NULL;
    g_autofree char *id = g_strdup(builder->spec.id);
    if (!thread_start("build", run_build, builder, error)) {
        end_build(id, &(BuildOutcome){.error = "the build could not be started"}, NULL);
        return NULL;
    }
    builder = NULL; /* the thread's */
    return build_get(caller, id, error);
}

/* ---- What builds leave behind. */

/* A build that nobody has a claim on has lost its process, unless it has just ended. */
static bool fail_if_abandoned(const char *id, GError **error)
{
    g_autoptr(Claim) claim = claim_take(id, 0, NULL);
    if (!claim)
        return true;
    auto_json json_t *open = store_rows(
        SQL("SELECT id FROM builds WHERE id = $1 AND completed_at IS NULL", SQL_TEXT(id)), error);
    return open && (json_array_size(open) == 0 ||
                    end_build(id, &(BuildOutcome){.error = "the server restarted during the build"},
                              error));
}

static bool fail_abandoned(GError **error)
{
    auto_json json_t *left = store_rows(SQL("SELECT id FROM builds WHERE completed_at IS NULL"
                                            " AND id NOT IN (SELECT id FROM claims)"),
                                        error);
    for (size_t i = 0; i < json_array_size(left); i++)
        if (!fail_if_abandoned(json_get_string(json_array_get(left, i), "id"), error))
            return false;
    return left != NULL;
}

static bool collect(GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    return transaction &&
           catalog_forget_releases(uptime_ago(build_settings.untagged_days * HOURS(24)), error) &&
           cache_trim(error) && builds_forget(uptime_ago(BUILD_LIFETIME), error) &&
           store_commit(transaction, error) && cache_remove_unused(NULL, &(int64_t){0}, error);
}

static void *collect_forever(G_GNUC_UNUSED void *data)
{
    for (;; g_usleep(COLLECTION_PERIOD)) {
        g_autoptr(GError) error = NULL;
        if (!node_wait_ready(NULL, deadline_in(COLLECTION_PERIOD), &error) || !collect(&error))
            log_warning("cannot collect what builds have left: %s", error->message);
    }
    return NULL;
}

bool builds_start(GError **error)
{
    bus_listen(TOPIC_BUILD_CANCELLATION, wake_the_waiting);
    return fail_abandoned(error) && cache_drop_half_made(error) &&
           replica_repeat(fail_abandoned, error) &&
           thread_start("build-garbage", collect_forever, NULL, error);
}
