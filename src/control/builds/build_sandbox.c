#include "control/builds/build_sandbox.h"

#include "base/tool.h"
#include "control/audit/audit.h"
#include "control/builds/blob.h"
#include "control/builds/edit.h"
#include "control/egress/credential.h"
#include "control/guest/command.h"
#include "control/node/node.h"
#include "control/operation/lifecycle.h"
#include "control/sandbox/snapshot.h"
#include "control/service/keeper.h"
#include "rpc/image_methods.h"
#include "store/store.h"

#include <string.h>

#define DENIALS_SHOWN 20
#define READY_PAUSE MILLISECONDS(200)

json_t *build_sandbox_arguments(const json_t *settings, json_t *words, bool uses_shell)
{
    json_t *shell = json_object_get(settings, "shell");
    json_t *arguments = json_array();
    if (uses_shell) {
        auto_json json_t *usual = json_pack("[s, s]", "/bin/sh", "-c");
        json_array_extend(arguments, shell ? shell : usual);
    }
    json_array_extend(arguments, words);
    return arguments;
}

json_t *build_sandbox_command(const json_t *settings, json_t *words, bool uses_shell)
{
    json_t *arguments = build_sandbox_arguments(settings, words, uses_shell);
    const char *workdir = json_get_string(settings, "workdir");
    return json_pack("{s:o, s:O, s:s, s:s*}", "arguments", arguments, "env",
                     json_object_get(settings, "env"), "cwd", workdir ? workdir : "/", "user",
                     json_get_string(settings, "user"));
}

/* `arguments` gets the array that the result points to. */
static Command command_of(const json_t *json, GPtrArray *arguments)
{
    const json_t *words = json_object_get(json, "arguments");
    for (size_t i = 0; i < json_array_size(words); i++)
        g_ptr_array_add(arguments, (void *)json_string_value(json_array_get(words, i)));
    g_ptr_array_add(arguments, NULL);
    return (Command){.arguments = (const char *const *)arguments->pdata,
                     .build_env = json_object_get(json, "env"),
                     .user = json_get_string(json, "user"),
                     .cwd = json_get_string(json, "cwd")};
}

/* NULL returns false. */
static bool await(Builder *builder, const Operation *operation, GError **error)
{
    while (operation && builder_check(builder, error)) {
        g_autoptr(Operation) now = operation_wait(operation->id, deadline_in(SECONDS(1)), error);
        if (!now || now->completed_at)
            return now && operation_wait_success(operation->id, 0, error);
    }
    return false;
}

static Operation *enqueue_create(Builder *builder, const Release *release, GError **error)
{
    const char *build_id = builder->cache.build_id;
    auto_json json_t *metadata = json_pack("{s:s}", "build", build_id);
    IdlePolicy never_idle = {0};
    SandboxSpec spec = {.metadata = metadata,
                        .idle_policy = &never_idle,
                        .network_policy = builder->has_own_policy ? release->network_policy : NULL};
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    g_autoptr(Operation) operation =
        transaction ? lifecycle_create(&builder->caller, &spec, &(CreateOptions){release}, error)
                    : NULL;
    bool is_queued = operation && build_set_sandbox(build_id, operation->sandbox_id, error) &&
                     store_commit(transaction, error);
    return is_queued ? g_steal_pointer(&operation) : NULL;
}

static bool lend_credentials(const Builder *builder, const char *sandbox_id, GError **error)
{
    for (size_t i = 0; i < json_array_size(builder->spec.credentials); i++) {
        const json_t *given = json_array_get(builder->spec.credentials, i);
        CredentialSpec spec = {json_get_string(given, "name"), json_get_string(given, "value"),
                               json_object_get(given, "allowed_hosts"), .scope = SCOPE_SANDBOX,
                               sandbox_id};
        auto_json json_t *stored = credential_create(&builder->caller, &spec, error);
        if (!stored)
            return fail_prefix(error, "the secret %.100s", spec.name);
    }
    return true;
}

static Sandbox *open_sandbox(Builder *builder, Release release, GError **error)
{
    release.node_id = builder->cache.node_id;
    g_autoptr(Operation) create = enqueue_create(builder, &release, error);
    return await(builder, create, error) && lend_credentials(builder, create->sandbox_id, error)
               ? sandbox_load(create->sandbox_id, error)
               : NULL;
}

bool build_sandbox_close(const char *build_id, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *row =
        transaction
            ? store_row(SQL("SELECT sandbox_id FROM builds WHERE id = $1", SQL_TEXT(build_id)),
                        error)
            : NULL;
    const char *id = json_get_string(row, "sandbox_id");
    g_autoptr(GError) cause = NULL;
    operation_free(id ? operation_enqueue(id, VERB_DELETE, NULL, NULL, &cause) : NULL);
    if (cause && !error_is(cause, ERROR_NOT_FOUND))
        return fail(error, error_code(cause), "%s", cause->message);
    return row && (!id || snapshot_give_up_all(id, error)) &&
           build_set_sandbox(build_id, NULL, error) && store_commit(transaction, error);
}

static bool log_output(G_GNUC_UNUSED OutputChannel channel, const void *bytes, size_t size,
                       void *data, GError **error)
{
    Builder *builder = data;
    if (size > 0)
        build_log_output(builder->log, bytes, size);
    return builder_check(builder, error);
}

static bool check_exit(const ProcessExit *exit, const char *subject, GError **error)
{
    if (exit->signal)
        return fail(error, ERROR_PRECONDITION, "%s was ended by signal %d%s", subject, exit->signal,
                    exit->was_oom_killed ? ", for lack of memory" : "");
    return exit->code == 0 ||
           fail(error, ERROR_PRECONDITION, "%s exited with status %d", subject, exit->code);
}

/* The likely cause of a failure, which the command's own output seldom names. */
static void log_denials(Builder *builder, const Sandbox *sandbox)
{
    AuditQuery query = {sandbox->id, "deny", .limit = DENIALS_SHOWN};
    auto_json json_t *records = audit_catch_up(&builder->caller, sandbox->id, NULL)
                                    ? audit_list(&builder->caller, &query, NULL)
                                    : NULL;
    auto_json json_t *shown = json_object();
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        const char *host =
            json_get_string(record, json_object_get(record, "host") ? "host" : "address");
        if (!host || json_object_get(shown, host) ||
            g_strcmp0(json_get_string(record, "reason"), "not_allowed") != 0)
            continue;
        json_object_set(shown, host, json_true());
        g_autofree char *line =
            g_strdup_printf("\nspace: the build's network policy denied %s; see --allow\n", host);
        build_log_output(builder->log, line, strlen(line));
    }
}

typedef struct {
    Builder *builder;
    const Sandbox *sandbox;
    const json_t *base;
} Capture;

/* The editor's look finds a disk that later steps could not use, before the cache keeps it. */
static json_t *capture(const char *id, void *data, GError **error)
{
    const Capture *job = data;
    ImageCall call = {id, .sandbox_id = job->sandbox->id};
    auto_json json_t *done =
        node_ask_image(job->sandbox->node_id, WORKER_IMAGE_CAPTURE, &call, error);
    auto_json json_t *request = json_pack("{s:s}", "action", "measure");
    auto_json json_t *reply =
        done ? edit_run(job->builder, &(Edit){request, id}, NULL, error) : NULL;
    return reply ? edit_facts(reply, job->base) : NULL;
}

static bool run_to_success(Builder *builder, const Sandbox *sandbox, const Command *command,
                           OutputFunc on_output, void *data, const char *subject, GError **error)
{
    ProcessExit exit = {0};
    if (!command_run(sandbox->id, command, on_output, data, &exit, error))
        return false;
    if (check_exit(&exit, subject, error))
        return true;
    log_denials(builder, sandbox);
    return false;
}

json_t *build_sandbox_run(Builder *builder, const BuildCommand *command, const char *key,
                          GError **error)
{
    Release release = {.image = json_get_string(command->disk, "id"),
                       .shape = command->shape,
                       .network_policy = command->is_offline ? NULL : builder->spec.network_policy,
                       .is_cold = true};
    g_autoptr(Sandbox) sandbox = open_sandbox(builder, release, error);
    g_autoptr(GPtrArray) arguments = g_ptr_array_new();
    Command to_run = command_of(command->command, arguments);
    to_run.env = command->secret_env;
    if (!sandbox || !command->prepare(sandbox->id, command->data, error) ||
        !run_to_success(builder, sandbox, &to_run, log_output, builder, "the command", error))
        return NULL;
    g_autoptr(Operation) stop = lifecycle_act(sandbox, VERB_STOP, error);
    Capture job = {builder, sandbox, command->disk};
    auto_json json_t *disk =
        await(builder, stop, error) ? cache_make(&builder->cache, key, capture, &job, error) : NULL;
    return disk && build_sandbox_close(builder->cache.build_id, error) ? g_steal_pointer(&disk)
                                                                       : NULL;
}

typedef struct {
    Builder *builder;
    const Sandbox *sandbox;
    const char *url;
    BlobSink *sink;
} Fetch;

static bool take_download(OutputChannel channel, const void *bytes, size_t size, void *data,
                          GError **error)
{
    const Fetch *fetch = data;
    bool is_body = size > 0 && channel == OUTPUT_STDOUT;
    return (!is_body || blob_write(fetch->sink, bytes, size, error)) &&
           log_output(channel, bytes, is_body ? 0 : size, fetch->builder, error);
}

static bool fetch_url(BlobSink *sink, void *data, GError **error)
{
    Fetch *fetch = data;
    fetch->sink = sink;
    Command curl = {.arguments = ARGV("curl", "--silent", "--show-error", "--fail", "--location",
                                      "--globoff", "--proto", "=http,https", "--speed-limit",
                                      "1024", "--speed-time", "60", "--url", fetch->url)};
    return run_to_success(fetch->builder, fetch->sandbox, &curl, take_download, fetch,
                          "the download", error);
}

json_t *build_sandbox_download(Builder *builder, const char *url, const char *name, GError **error)
{
    g_autoptr(Release) seed = template_resolve(builder->caller.organization_id, "seed", error);
    g_autoptr(Sandbox) sandbox =
        seed ? open_sandbox(
                   builder,
                   (Release){.image = seed->image, .network_policy = builder->spec.network_policy},
                   error)
             : NULL;
    auto_json json_t *blob = sandbox ? blob_store(&builder->cache, name, fetch_url,
                                                  &(Fetch){builder, sandbox, url}, error)
                                     : NULL;
    return blob && build_sandbox_close(builder->cache.build_id, error) ? g_steal_pointer(&blob)
                                                                       : NULL;
}

/* Logs what the service has said meanwhile, and fails if it has. *output is NULL once it has ended.
 */
static bool log_service(Builder *builder, ProcessStream **output, GError **error)
{
    AgentWait wait = {deadline_in(MILLISECONDS(20))};
    while (*output && deadline_poll_ms(wait.deadline) > 0) {
        ProcessEvent event;
        if (!process_next(*output, &wait, &event, error))
            return false;
        if (event.type == PROCESS_OUTPUT)
            build_log_output(builder->log, event.bytes, event.size);
        if (event.type != PROCESS_EXITED)
            continue;
        g_clear_pointer(output, process_stream_free);
        if (!check_exit(&event.exit, "the start command", error))
            return false;
    }
    return builder_check(builder, error);
}

static bool await_ready(Builder *builder, const char *sandbox_id, GError **error)
{
    g_autofree char *id = keeper_process_id(SERVICE_START);
    g_autoptr(ProcessStream) output =
        process_attach(sandbox_id, (ProcessSelector){id}, 0, 0, error);
    if (!output)
        return false;
    for (Deadline deadline = deadline_in(SERVICE_READY_TIMEOUT);;) {
        g_autoptr(GArray) statuses = keeper_statuses(sandbox_id, SERVICE_START, READY_PAUSE, error);
        const ServiceStatus *status = keeper_find_status(statuses, SERVICE_START);
        if (!statuses || !log_service(builder, &output, error))
            return false;
        if (!status || status->is_ready)
            return status || agent_fail_protocol(error);
        if (deadline_poll_ms(deadline) == 0) {
            build_log_output(builder->log, status->health.output, strlen(status->health.output));
            return fail(error, ERROR_TIMEOUT, "the ready command did not succeed within %d minutes",
                        (int)(SERVICE_READY_TIMEOUT / MINUTES(1)));
        }
    }
}

/* Each sandbox of the release takes this service over, and gives it its restart policy. */
static bool run_start_command(Builder *builder, const char *sandbox_id, const json_t *settings,
                              GError **error)
{
    const BuildSpec *spec = &builder->spec;
    auto_json json_t *alone =
        json_pack("[o]", service_of_start_command(spec->start_command, spec->ready_command,
                                                  json_object_get(settings, "shell"),
                                                  json_get_string(settings, "workdir")));
    ServiceSpec service = service_spec_at(alone, 0);
    service.user = json_get_string(settings, "user");
    service.restart = "never";
    service.awaits_reader = true;
    if (spec->start_command)
        build_log_step(builder->log, "starting: %.200s", spec->start_command);
    if (spec->ready_command)
        build_log_step(builder->log, "waiting until this succeeds: %.200s", spec->ready_command);
    g_autofree char *id = keeper_process_id(SERVICE_START);
    auto_json json_t *env = json_copy(json_object_get(settings, "env"));
    json_object_update(env, json_object_get(settings, "build_env"));
    return keeper_put(sandbox_id, &service, (KeepOptions){true, env}, error) &&
           await_ready(builder, sandbox_id, error) &&
           (spec->start_command ||
            keeper_order(sandbox_id, id, ORDER_REMOVE, (StopOptions){0}, error));
}

char *build_sandbox_warm_up(Builder *builder, const StageState *state, const char *image,
                            Shape *ret_shape, GError **error)
{
    const BuildSpec *spec = &builder->spec;
    Release release = {
        .image = image, .shape = state->shape, .network_policy = spec->network_policy};
    g_autoptr(Sandbox) sandbox = open_sandbox(builder, release, error);
    if (!sandbox)
        return NULL;
    bool is_ready = run_start_command(builder, sandbox->id, state->settings, error);
    g_autoptr(Operation) checkpoint =
        is_ready ? lifecycle_checkpoint(sandbox, NULL, false, error) : NULL;
    if (!checkpoint || !await(builder, checkpoint, error))
        return NULL;
    *ret_shape = sandbox->shape;
    return g_strdup(checkpoint->snapshot_id);
}
