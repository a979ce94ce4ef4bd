/* A service is one record in the table of processes for all of its runs, so its output is one
 * stream, and its readers hear of an exit only when no start will follow.
 *
 *               ends, and its policy restarts it
 *     running  ---------------------------------->  restarting
 *        | ^   <----------------------------------      |
 *        | |          the back-off has passed           | stop
 *        v | restart                                    |
 *     exited   <----------------------------------------+
 *
 * The thread that brought a service is its keeper until it is removed, and the record's supervisor.
 * Only the keeper changes the state. Other threads leave an order, ring the doorbell, and find the
 * service anew after each wait. The table's lock guards everything here. */
#include "agent/process/services.h"

#include "agent/process/health.h"
#include "agent/process/readers.h"
#include "agent/process/supervisor.h"
#include "agent/system.h"

#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#define BACKOFF_FIRST_MS 100
#define BACKOFF_LONGEST_MS 30000
#define STEADY_RUN_MS 10000 /* a run this long resets the back-off */
#define REPLACE_GRACE_MS 5000
#define SHUTDOWN_GRACE_MS 30000
#define KILL_WAIT_MS 5000

/* A REQUEST_SERVICE, which the other members point into. */
typedef struct {
    SpawnSpec spec;
    SpawnContext context;
    ServicePolicy policy;
    uint8_t fields[];
} Definition;

typedef struct Service {
    TAILQ_ENTRY(Service) link;
    Process *process;
    Definition *in_use; /* by this run and its checker */
    Definition *newer;  /* with the same revision, for the next run; or NULL */
    ServiceStatus status;
    int start_errno;
    Checker *checker;
    int64_t run_began_ms, backoff_ms;
    int64_t due_ms; /* of the next start, or of the kill that ends a stop; or 0 */

    ServiceOrder order;
    int pending_signal; /* that the order has yet to send, or 0 */
    int64_t kill_at_ms;
} Service;

static TAILQ_HEAD(, Service) services = TAILQ_HEAD_INITIALIZER(services);
static size_t service_count;

static void definition_free(Definition *definition)
{
    if (!definition)
        return;
    spawn_spec_done(&definition->spec);
    spawn_context_done(&definition->context);
    service_policy_done(&definition->policy);
    free(definition);
}

/* On failure this has replied. */
static Definition *definition_read(Connection *connection, const Frame *request)
{
    Definition *definition = malloc(sizeof *definition + request->unread_size);
    if (!definition) {
        reply_errno(connection, "cannot keep the service");
        return NULL;
    }
    memcpy(definition->fields, request->unread, request->unread_size);
    Frame copy = {request->type, definition->fields, request->unread_size};
    definition->spec = spawn_spec_get(&copy);
    frame_get_u64(&copy);
    definition->context = spawn_context_get(&copy, &definition->spec);
    definition->policy = service_policy_get(&copy);
    copy.is_bad |= strlen(definition->spec.id) > PROCESS_ID_MAX;
    if (request_is_sound(connection, &copy) &&
        request_knows_flags(connection, definition->spec.flags, SPAWN_KNOWN_FLAGS) &&
        request_knows_flags(connection, definition->policy.flags, SERVICE_KNOWN_FLAGS))
        return definition;
    definition_free(definition);
    return NULL;
}

static const ServicePolicy *policy_of(const Service *service)
{
    return &(service->newer ? service->newer : service->in_use)->policy;
}

static Service *find(const char *id)
{
    Service *service = TAILQ_FIRST(&services);
    while (service && strcmp(service->status.id, id) != 0)
        service = TAILQ_NEXT(service, link);
    return service;
}

static void stop_checker(Service *service)
{
    checker_stop(service->checker);
    service->checker = NULL;
}

/* Ends what the last run left behind. */
static void clear_away(Service *service)
{
    stop_checker(service);
    supervisor_kill_tree(service->process);
    child_close(&service->process->child);
}

static void finish(Service *service)
{
    service->status.state = SERVICE_EXITED;
    service->due_ms = 0;
    if (!process_has_ended(service->process))
        table_mark_ended(service->process, service->status.last_exit);
}

static void handle_end(Service *service, ProcessExit exit)
{
    const ServicePolicy *policy = policy_of(service);
    service->status.last_exit = exit;
    bool restarts = policy->restart >= (exit.code ? RESTART_ON_FAILURE : RESTART_ALWAYS) &&
                    (!policy->max_restarts || service->status.restarts < policy->max_restarts);
    if (service->order || restarts) {
        int64_t now = monotonic_ms();
        if (!service->backoff_ms || now - service->run_began_ms >= STEADY_RUN_MS)
            service->backoff_ms = BACKOFF_FIRST_MS;
        service->status.state = SERVICE_RESTARTING;
        service->due_ms = now + service->backoff_ms;
        service->backoff_ms = MIN(2 * service->backoff_ms, BACKOFF_LONGEST_MS);
        clear_away(service);
        return;
    }
    /* After a clean exit, a daemon that it started may yet become ready. */
    bool may_be_daemon = exit.code == 0 && !policy->check.interval_ms;
    finish(service);
    if (!may_be_daemon)
        stop_checker(service);
}

static void start(Service *service)
{
    if (service->newer) {
        definition_free(service->in_use);
        service->in_use = service->newer;
        service->newer = NULL;
    }
    const Definition *definition = service->in_use;
    const ServiceCheck *check = &definition->policy.check;
    ServiceStatus *status = &service->status;
    if (process_has_ended(service->process))
        table_mark_revived(service->process);
    status->state = SERVICE_RESTARTING;
    status->health = (Health){check->arguments[0] ? HEALTH_STARTING : HEALTH_NONE};
    status->error[0] = '\0';
    service->due_ms = 0;
    service->run_began_ms = monotonic_ms();

    Connection refusal = {.fd = -1};
    bool is_path_exact = spawn_sets_path(&definition->spec, &definition->context);
    bool has_started =
        supervisor_start(&refusal, &definition->spec, is_path_exact, service->process);
    table_notify();
    if (!has_started) {
        service->start_errno = connection_take_error(&refusal, status->error, sizeof status->error);
        handle_end(service, (ProcessExit){ENDING_EXITED, EXIT_CODE_CANNOT_RUN,
                                          .ended_at = realtime_microseconds()});
        return;
    }
    if (definition->policy.flags & SERVICE_AWAITS_READER && service->process->reader_count == 0)
        readers_await(service->process);
    status->state = SERVICE_RUNNING;
    status->pid = (uint32_t)service->process->child.pid;
    status->started_at = service->process->started_at;
    if (!check->arguments[0])
        return;
    service->checker = checker_start(check, &definition->spec, is_path_exact, &status->health);
    if (!service->checker)
        status->health = (Health){HEALTH_UNHEALTHY, .output = "the check cannot be started"};
}

/* A shell dies at once of the signal that its children take their time over, so a stop lasts for as
 * long as any of them has the output open. */
static void advance_run(Service *service)
{
    Process *process = service->process;
    if (service->pending_signal && process_is_running(process))
        kill(-process->child.pid, service->pending_signal);
    service->pending_signal = 0;
    bool has_grace = service->order && monotonic_ms() < service->kill_at_ms;
    service->due_ms = has_grace ? service->kill_at_ms : 0;
    if (service->order && !has_grace)
        supervisor_kill_tree(process);
    bool has_children = process->child.outputs[0] >= 0 || process->child.outputs[1] >= 0;
    if (!process_is_running(process) && !(has_grace && has_children))
        handle_end(service, process->run_exit);
}

/* For a service that does not run. A removal stays in force. */
static void obey(Service *service)
{
    clear_away(service);
    ServiceOrder order = service->order;
    if (order != ORDER_REMOVE)
        service->order = ORDER_NONE;
    service->pending_signal = 0;
    if (order != ORDER_RESTART) {
        finish(service);
        return;
    }
    service->status.restarts = 0;
    service->backoff_ms = 0;
    start(service);
}

/* False once it is to be removed. */
static bool advance(Service *service)
{
    ServiceStatus *status = &service->status;
    ServiceState before = status->state;
    bool had_order = service->order != ORDER_NONE;
    if (status->state == SERVICE_RUNNING)
        advance_run(service);
    if (status->state != SERVICE_RUNNING && service->order) {
        obey(service);
    } else if (status->state == SERVICE_RESTARTING && monotonic_ms() >= service->due_ms) {
        status->restarts++;
        start(service);
    }
    if (had_order || status->state != before)
        table_notify();
    return service->order != ORDER_REMOVE || status->state != SERVICE_EXITED;
}

static void discard(Service *service)
{
    Process *process = service->process;
    clear_away(service);
    finish(service);
    TAILQ_REMOVE(&services, service, link);
    service_count--;
    definition_free(service->in_use);
    definition_free(service->newer);
    free(service);
    table_notify();
    supervise(process);
    table_remove(process);
}

/* Takes `definition`. On failure this has replied. */
static Service *add(Connection *connection, Definition *definition)
{
    Service *service = service_count < SERVICES_MAX ? calloc(1, sizeof *service) : NULL;
    auto_fd int doorbell = eventfd(0, EFD_CLOEXEC);
    Process *process = service && doorbell >= 0 ? table_add(&definition->spec) : NULL;
    if (!process) {
        reply_error(connection, EAGAIN, "the sandbox has no room for another service");
        definition_free(definition);
        free(service);
        return NULL;
    }
    process->doorbell = take_fd(&doorbell);
    process->is_kept = true;
    table_mark_started(process);
    *service = (Service){.process = process, .in_use = definition};
    snprintf(service->status.id, sizeof service->status.id, "%s", definition->spec.id);
    TAILQ_INSERT_TAIL(&services, service, link);
    service_count++;
    return service;
}

static void keep(Connection *connection, Service *service)
{
    start(service);
    if (service->status.error[0] && service->in_use->policy.flags & SERVICE_MUST_START) {
        reply_error(connection, service->start_errno, "%s", service->status.error);
        discard(service);
        return;
    }
    readers_put_started(service->process, 0, &connection->output);
    connection_done(connection); /* a reply this short cannot block */
    while (advance(service))
        supervisor_step(service->process, service->due_ms);
    discard(service);
}

/* `signal` is 0 for the service's own. */
static void give_order(Service *service, ServiceOrder order, int signal, int64_t grace_ms)
{
    int64_t kill_at = monotonic_ms() + grace_ms;
    service->kill_at_ms = service->order ? MIN(service->kill_at_ms, kill_at) : kill_at;
    service->pending_signal = signal ? signal : (int)policy_of(service)->stop_signal;
    if (service->order != ORDER_REMOVE)
        service->order = order;
    eventfd_write(service->process->doorbell, 1);
}

static int64_t own_grace(const Service *service, int64_t longest_ms)
{
    return MIN((int64_t)policy_of(service)->stop_timeout_ms, longest_ms);
}

/* The service once it has obeyed; NULL if it is gone. */
static Service *await_order(const char *id)
{
    Service *service;
    while ((service = find(id)) &&
           (service->order || (service->status.state == SERVICE_RESTARTING && !service->due_ms)))
        table_wait(0);
    return service;
}

void serve_service(Connection *connection, Frame *request)
{
    Definition *definition = definition_read(connection, request);
    if (!definition)
        return;
    spawn_apply_context(&definition->spec, &definition->context);

    SCOPE_TABLE_LOCK;
    Service *service;
    while ((service = await_order(definition->spec.id)) &&
           strcmp(policy_of(service)->revision, definition->policy.revision) != 0)
        give_order(service, ORDER_REMOVE, 0, own_grace(service, REPLACE_GRACE_MS));
    if (service) {
        definition_free(service->newer);
        service->newer = definition;
        readers_put_started(service->process, 0, &connection->output);
    } else if ((service = add(connection, definition))) {
        keep(connection, service);
    }
}

void serve_service_order(Connection *connection, Frame *request)
{
    const char *id = frame_get_string(request);
    ServiceOrder order = (ServiceOrder)frame_get_at_most(request, ORDER_REMOVE);
    int signal = (int)frame_get_at_most(request, NSIG - 1);
    int64_t grace_ms = frame_get_u32(request);
    request->is_bad |= order == ORDER_NONE;
    if (!request_is_sound(connection, request))
        return;
    SCOPE_TABLE_LOCK;
    Service *service = find(id);
    if (service) {
        give_order(service, order, signal, grace_ms);
        await_order(id);
    }
    reply_ok(connection);
}

/* A service with a check is ready once that has passed, and one without for as long as it runs. */
static bool is_ready(const Service *service)
{
    const ServiceStatus *status = &service->status;
    if (status->health.status == HEALTH_NONE)
        return status->state == SERVICE_RUNNING;
    return status->health.status == HEALTH_HEALTHY && service->checker &&
           status->state != SERVICE_RESTARTING;
}

static bool is_settled(const Service *service)
{
    return is_ready(service) || service->status.health.status == HEALTH_UNHEALTHY ||
           (service->status.state == SERVICE_EXITED && !service->checker);
}

void serve_services(Connection *connection, Frame *request)
{
    const char *id = frame_get_string(request);
    int64_t deadline = monotonic_ms() + frame_get_u32(request);
    if (!request_is_sound(connection, request))
        return;
    SCOPE_TABLE_LOCK;
    Service *service;
    while ((service = find(id)) && !is_settled(service) && monotonic_ms() < deadline)
        table_wait(deadline);
    TAILQ_FOREACH(service, &services, link)
    {
        if (id[0] && strcmp(id, service->status.id) != 0)
            continue;
        service->status.is_ready = is_ready(service);
        frame_begin(&connection->output, REPLY_SERVICE);
        service_status_put(&connection->output, &service->status);
    }
    reply_ok(connection);
}

static bool has_orders(void)
{
    const Service *service = TAILQ_FIRST(&services);
    while (service && !service->order)
        service = TAILQ_NEXT(service, link);
    return service != NULL;
}

void services_stop_all(void)
{
    SCOPE_TABLE_LOCK;
    Service *service;
    TAILQ_FOREACH(service, &services, link)
    if (service->status.state != SERVICE_EXITED)
        give_order(service, ORDER_STOP, 0, own_grace(service, SHUTDOWN_GRACE_MS));
    int64_t deadline = monotonic_ms() + SHUTDOWN_GRACE_MS + KILL_WAIT_MS;
    while (has_orders() && monotonic_ms() < deadline)
        table_wait(deadline);
}
