#include "control/service/service.h"

#include "base/id.h"
#include "control/seal/seal.h"
#include "store/store.h"

#define PRUNE_TIMEOUT SECONDS(5)
#define START_TIMEOUT MINUTES(2)

static void renew_revision(json_t *service)
{
    g_autofree char *revision = id_new("");
    service_set_revision(service, revision);
}

static bool complete(json_t *services, size_t index, const ImageConfig *image, GError **error)
{
    if (!service_apply_image(json_array_get(services, index), image, error))
        return false;
    ServiceSpec spec = service_spec_at(services, index);
    return keeper_check(&spec, error);
}

static json_t *services_for_fork(const char *parent_id, GError **error)
{
    g_autoptr(Sandbox) parent = sandbox_load(parent_id, error);
    if (!parent)
        return NULL;
    return parent->services_sealed ? services_of(parent, error) : json_null();
}

json_t *services_for_create(const Release *release, const json_t *declared, bool restarts,
                            GError **error)
{
    if (release->kind == RELEASE_LOCAL && release->parent_id)
        return services_for_fork(release->parent_id, error);
    if (!release->services && !release->start_command && json_array_size(declared) == 0)
        return json_null();
    auto_json json_t *own = services_read(declared, error);
    if (!own)
        return NULL;
    auto_json json_t *services = json_array();
    if (release->start_command)
        json_array_append_new(services, service_of_start_command(release->start_command,
                                                                 release->ready_command,
                                                                 release->shell, release->workdir));
    services_merge(services, release->services);
    services_merge(services, own);
    for (size_t i = 0; i < json_array_size(services); i++) {
        if (restarts || services_find(own, service_spec_at(services, i).name) >= 0)
            renew_revision(json_array_get(services, i));
        if (!complete(services, i, &release->config, error))
            return NULL;
    }
    return services_check_size(services, error) ? g_steal_pointer(&services) : NULL;
}

json_t *services_of(const Sandbox *sandbox, GError **error)
{
    return sandbox->services_sealed ? unseal_json(sandbox->services_sealed, sandbox->id, error)
                                    : json_array();
}

static bool prune(const char *sandbox_id, const json_t *services, GError **error)
{
    g_autoptr(GArray) statuses = keeper_statuses(sandbox_id, NULL, 0, error);
    for (guint i = 0; statuses && i < statuses->len; i++) {
        const ServiceStatus *status = &g_array_index(statuses, ServiceStatus, i);
        bool is_wanted = false;
        for (size_t k = 0; k < json_array_size(services); k++)
            is_wanted |= keeper_find_status(statuses, service_spec_at(services, k).name) == status;
        if (!is_wanted && !keeper_order(sandbox_id, status->id, ORDER_REMOVE,
                                        (StopOptions){.timeout = PRUNE_TIMEOUT}, error))
            return false;
    }
    return statuses != NULL;
}

bool services_sync(const Sandbox *sandbox, GError **error)
{
    auto_json json_t *services = services_of(sandbox, error);
    g_autoptr(GError) cause = NULL;
    /* A template runs nothing that is not listed. A copy may, if its original was asleep. */
    bool is_of_template = sandbox->settled == STATE_CREATING && !sandbox->parent_id;
    bool is_good = services && (is_of_template || prune(sandbox->id, services, &cause));
    for (size_t i = 0; is_good && i < json_array_size(services); i++) {
        ServiceSpec spec = service_spec_at(services, i);
        is_good = keeper_put(sandbox->id, &spec, (KeepOptions){0}, &cause);
    }
    /* In a template of an older release, the start command runs as a plain process. */
    size_t plain_count = services_find(services, SERVICE_START) >= 0;
    if (keeper_is_too_old(cause) && json_array_size(services) == plain_count)
        return true;
    if (cause)
        g_propagate_error(error, g_steal_pointer(&cause));
    return is_good;
}

void services_await_start(const Sandbox *sandbox)
{
    auto_json json_t *services = services_of(sandbox, NULL);
    bool is_copy = sandbox->parent_id != NULL; /* its service is as ready as the original's was */
    GArray *statuses = is_copy || services_find(services, SERVICE_START) < 0
                           ? NULL
                           : keeper_statuses(sandbox->id, SERVICE_START, START_TIMEOUT, NULL);
    g_clear_pointer(&statuses, g_array_unref);
}

static bool is_bound_to_run(const Sandbox *sandbox)
{
    return state_destination(sandbox->state) == STATE_RUNNING;
}

static bool fail_no_service(const char *name, GError **error)
{
    return fail(error, ERROR_NOT_FOUND, "the sandbox has no service called %.100s", name);
}

/* Stores `added` under this name, or with NULL removes the service. Returns the sandbox. */
static Sandbox *change_list(const char *sandbox_id, const char *name, json_t *added, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    g_autoptr(Sandbox) sandbox = transaction ? sandbox_lock(sandbox_id, error) : NULL;
    auto_json json_t *services = sandbox ? services_of(sandbox, error) : NULL;
    if (!services)
        return NULL;
    int place = services_find(services, name);
    if (added && place >= 0) {
        error_set(error, ERROR_CONFLICT, "the sandbox has a service called %s already", name);
        return NULL;
    }
    if (added)
        json_array_append(services, added);
    else if (place >= 0)
        json_array_remove(services, (size_t)place);
    g_autofree char *sealed =
        services_check_size(services, error) ? seal_json(services, sandbox_id, error) : NULL;
    return sealed && sandbox_set_services(sandbox_id, sealed, error) &&
                   store_commit(transaction, error)
               ? g_steal_pointer(&sandbox)
               : NULL;
}

bool services_expect_strays(const char *sandbox_id, GError **error)
{
    g_autoptr(Sandbox) changed = change_list(sandbox_id, "", NULL, error);
    return changed != NULL;
}

/* A list of one. */
static json_t *admit(const Sandbox *sandbox, const json_t *json, GError **error)
{
    json_t *service = service_read(json, error);
    auto_json json_t *alone = service ? json_pack("[o]", service) : NULL;
    if (!alone)
        return NULL;
    renew_revision(service);
    g_autoptr(Release) release = NULL;
    if (service_spec_at(alone, 0).is_image_command &&
        !(release =
              template_find_release(sandbox->organization_id, sandbox->template_digest, error))) {
        error_prefix(error, "cannot find the template's command");
        return NULL;
    }
    return complete(alone, 0, release ? &release->config : NULL, error) ? g_steal_pointer(&alone)
                                                                        : NULL;
}

bool service_add(const Sandbox *sandbox, const json_t *json, GError **error)
{
    auto_json json_t *alone = admit(sandbox, json, error);
    if (!alone)
        return false;
    /* The wake comes first, or its sync would start the service and tell nobody of a failure. */
    g_autoptr(Guest) awake = NULL;
    if (guest_admit(sandbox, GUEST_USE_COMMAND, NULL) &&
        !(awake = guest_open(sandbox->id, GUEST_USE_COMMAND, error)))
        return false;
    ServiceSpec spec = service_spec_at(alone, 0);
    g_autoptr(Sandbox) changed =
        change_list(sandbox->id, spec.name, json_array_get(alone, 0), error);
    if (!changed || !is_bound_to_run(changed) ||
        keeper_put(sandbox->id, &spec, (KeepOptions){.must_start = true}, error))
        return changed != NULL;
    sandbox_free(change_list(sandbox->id, spec.name, NULL, NULL));
    return false;
}

/* Here the guest comes first, so that the service is still listed if that fails. */
static bool remove_service(const Sandbox *sandbox, const char *name, StopOptions options,
                           GError **error)
{
    g_autofree char *id = keeper_process_id(name);
    if (is_bound_to_run(sandbox) && !keeper_order(sandbox->id, id, ORDER_REMOVE, options, error))
        return false;
    g_autoptr(Sandbox) changed = change_list(sandbox->id, name, NULL, error);
    /* An operation may have started it again meanwhile. */
    bool is_undisturbed =
        changed && changed->operation_count == sandbox->operation_count && !sandbox->pending_verb;
    return changed && (is_undisturbed || !is_bound_to_run(changed) ||
                       keeper_order(sandbox->id, id, ORDER_REMOVE, options, error));
}

bool service_order(const Sandbox *sandbox, const char *name, ServiceOrder order,
                   StopOptions options, GError **error)
{
    auto_json json_t *services = services_of(sandbox, error);
    int place = services_find(services, name);
    if (place < 0)
        return services && fail_no_service(name, error);
    ServiceSpec spec = service_spec_at(services, (size_t)place);
    options.timeout = options.timeout ? options.timeout : spec.stop_timeout;
    if (order == ORDER_REMOVE)
        return remove_service(sandbox, name, options, error);
    g_autofree char *id = keeper_process_id(name);
    return (order != ORDER_RESTART || keeper_put(sandbox->id, &spec, (KeepOptions){0}, error)) &&
           keeper_order(sandbox->id, id, order, options, error);
}

bool services_report(const Sandbox *sandbox, const char *name, int64_t patience, ServiceReport *ret,
                     GError **error)
{
    auto_json json_t *services = services_of(sandbox, error);
    int place = name ? services_find(services, name) : 0;
    if (!services || place < 0)
        return services && fail_no_service(name, error);
    ret->services =
        name ? json_pack("[O]", json_array_get(services, (size_t)place)) : json_incref(services);
    if (!is_bound_to_run(sandbox) || json_array_size(services) == 0)
        return true;
    g_autoptr(GError) cause = NULL;
    ret->statuses = keeper_statuses(sandbox->id, name, patience, &cause);
    if (keeper_is_too_old(cause))
        ret->statuses = g_array_new(false, false, sizeof(ServiceStatus));
    if (ret->statuses || g_strcmp0(error_detail(cause, "reason"), "sandbox_not_running") == 0)
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

void service_report_done(ServiceReport *report)
{
    json_decref(report->services);
    g_clear_pointer(&report->statuses, g_array_unref);
}

const char *service_report_state(const ServiceReport *report, const char *name)
{
    static const char *const names[] = {[SERVICE_RUNNING] = "running",
                                        [SERVICE_RESTARTING] = "restarting",
                                        [SERVICE_EXITED] = "exited"};
    const ServiceStatus *status = keeper_find_status(report->statuses, name);
    if (status)
        return names[status->state];
    return report->statuses ? "unknown" : "inactive";
}

GString *service_output(const Sandbox *sandbox, const char *name, size_t max_size, bool *ret_is_cut,
                        GError **error)
{
    auto_json json_t *services = services_of(sandbox, error);
    if (!services || (services_find(services, name) < 0 && !fail_no_service(name, error)))
        return NULL;
    g_autofree char *id = keeper_process_id(name);
    g_autoptr(ProcessStream) stream =
        process_attach(sandbox->id, (ProcessSelector){id}, 0, ATTACH_NO_FOLLOW, error);
    g_autoptr(GString) output = g_string_new(NULL);
    AgentWait wait = {deadline_in(AGENT_REPLY_TIMEOUT)};
    for (ProcessEvent event; stream && process_next(stream, &wait, &event, error);) {
        bool is_last = event.type != PROCESS_OUTPUT || deadline_poll_ms(wait.deadline) == 0;
        g_string_append_len(output, event.bytes, (gssize)event.size);
        if (output->len > (is_last ? max_size : 2 * max_size))
            g_string_erase(output, 0, (gssize)(output->len - max_size));
        if (is_last) {
            *ret_is_cut = output->len < stream->offset;
            return g_steal_pointer(&output);
        }
    }
    return NULL;
}
