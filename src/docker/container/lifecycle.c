#include "docker/container/lifecycle.h"

#include "base/cleanup.h"
#include "base/thread.h"
#include "docker/clients.h"
#include "docker/container/guest.h"
#include "docker/container/mounts.h"
#include "docker/container/ports.h"
#include "docker/container/record.h"
#include "docker/container/volumes.h"
#include "docker/denials.h"
#include "docker/native.h"
#include "model/selector.h"
#include "model/service.h"

#include <signal.h>

#define DEFAULT_STOP_SECONDS 10
#define LONGEST_STOP_SECONDS (SERVICE_STOP_TIMEOUT_MAX / SECONDS(1))
#define EXIT_KILLED (128 + SIGKILL)
#define EXIT_UNKNOWN 255 /* Docker's, for a container that was lost with its host */
#define EXIT_NOT_STARTED 128
/* For this long after its create, a sandbox is taken to run without asking. */
#define FRESH_TIME SECONDS(5)

/* The static functions need the container's `transition`, unless they take it. */

static void note_failure(const Container *container, const GError *error)
{
    container->settings->note("%s: %s", json_string_value(container->state.name), error->message);
}

static void stop_serving(Container *container)
{
    g_ptr_array_set_size(container->forwards, 0);
    g_ptr_array_set_size(container->folders, 0);
    container_set(container, &container->state.ports, json_object());
}

static void mark_exited(Container *container, int64_t exit_code, bool is_oom_killed)
{
    if (is_oom_killed)
        container_event(container, "oom", NULL);
    container_event(container, "die",
                    json_pack("{s:o}", "exitCode", json_sprintf("%" PRId64, exit_code)));
    SCOPE_LOCK(&container->lock);
    ContainerState *state = &container->state;
    state->status = CONTAINER_EXITED;
    state->finished_at = clock_now();
    state->exit_code = exit_code;
    state->is_oom_killed = is_oom_killed;
    state->exit_count++;
    g_clear_pointer(&container->process, remote_process_unref);
    notifier_notify(&container->changes);
}

/* ---- Removing. */

/* For one whose sandbox is deleted. */
static void forget(Container *container)
{
    backlog_hurry(container->backlog, true);
    stop_serving(container);
    if (container_state_is_up(&container->state))
        mark_exited(container, EXIT_KILLED, false);
    container_name_release(json_string_value(container->state.name));
    denials_retire(container->sandbox_id);
    container_event(container, "destroy", NULL);
    container_set_status(container, CONTAINER_REMOVED);
}

static bool holds_others(const Container *container)
{
    json_t *networks = container->state.networks;
    size_t built_in = !!json_object_get(networks, "bridge") + !!json_object_get(networks, "none");
    return mounts_have(container->spec->mounts, MOUNT_VOLUME) ||
           json_object_size(networks) > built_in;
}

static bool remove_now(Client *client, Container *container, int flags, GError **error)
{
    /* A delete that is accepted is on disk. Only a volume or a network needs it to be complete. */
    g_autoptr(GError) cause = NULL;
    bool is_deleted = (holds_others(container) ? native_operate : native_do)(
        client, "DELETE", container->sandbox_id, "", NULL, &cause);
    if (!is_deleted && !error_is(cause, ERROR_NOT_FOUND)) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    if (flags & REMOVE_VOLUMES)
        container_volumes_remove_anonymous(client, container->spec->mounts);
    forget(container);
    return true;
}

bool container_remove(Client *client, Container *container, int flags, GError **error)
{
    SCOPE_LOCK(&container->transition);
    if (container_state_is_up(&container->state) && !(flags & REMOVE_FORCE))
        return fail(error, ERROR_CONFLICT,
                    "cannot remove container \"/%s\": container is %s: stop the container before "
                    "removing or force remove",
                    json_string_value(container->state.name),
                    container_state_name(&container->state));
    if (container->spec->host.removes_itself)
        flags |= REMOVE_VOLUMES;
    return container_check_present(container, error) && remove_now(client, container, flags, error);
}

/* ---- Running. */

static void end_run(Client *client, Container *container, int64_t exit_code, bool is_oom_killed)
{
    bool goes = container->spec->host.removes_itself && container->restarts_wanted == 0;
    /* What is left could still write to a bind, after a client has been told of the exit. */
    if (!goes || container->folders->len > 0)
        guest_kill_processes(client, container);
    stop_serving(container);
    mark_exited(container, exit_code, is_oom_killed);
    g_autoptr(GError) error = NULL;
    if (goes)
        remove_now(client, container, REMOVE_VOLUMES, &error);
    else if (record_save(client, container, &error))
        guest_allow_sleep(client, container, true, &error);
    if (error_is(error, ERROR_NOT_FOUND))
        forget(container);
    else if (error)
        note_failure(container, error);
}

static void *watch(void *data)
{
    g_autoptr(Container) container = data;
    g_autoptr(PooledClient) client = docker_client_take();
    g_autoptr(RemoteProcess) process = container_process(container);
    const ContainerConfig *config = &container->spec->config;
    Following following = {container->sandbox_id,
                           MAIN_PROCESS,
                           .on_output = guest_take_output,
                           .data = container,
                           .is_interactive = config->has_stdin || config->has_terminal,
                           .is_patient = true,
                           .position = container->position};
    g_autoptr(GError) error = NULL;
    bool has_exited = process && remote_process_follow(process, client, &following, &error);
    SCOPE_LOCK(&container->transition);
    if (container->state.status == CONTAINER_REMOVED)
        return NULL;
    container->position = following.position;
    container->lacks_output = false;
    if (error)
        note_failure(container, error);
    end_run(client, container, has_exited ? following.exit_code : EXIT_UNKNOWN,
            following.is_oom_killed);
    return NULL;
}

/* For a main process that runs. */
static void begin_run(Container *container, ContainerStatus status, int64_t started_at)
{
    g_mutex_lock(&container->lock);
    container->state.started_at = started_at;
    container->state.is_oom_killed = false;
    container->process = remote_process_new();
    g_clear_pointer(&container->health, g_free);
    g_mutex_unlock(&container->lock);
    backlog_hurry(container->backlog, false);
    container_set_status(container, status);
    g_thread_unref(g_thread_new("container", watch, container_ref(container)));
}

static bool publish(Client *client, Container *container, const json_t *wanted, GError **error)
{
    const char *key = NULL;
    json_t *bindings = NULL;
    json_object_foreach ((json_t *)wanted, key, bindings)
        if (container->is_unverified && json_array_size(bindings) > 0)
            return fail(error, ERROR_FORBIDDEN,
                        "the container was made with another API key, so its ports are not "
                        "published");
    json_t *map = ports_publish(client, container->sandbox_id, wanted, container->forwards, error);
    if (map)
        container_set(container, &container->state.ports, map);
    return map != NULL;
}

static bool spawn(Client *client, const Container *container, GError **error)
{
    const char *id = container->sandbox_id;
    return container->has_service
               ? native_do(client, "POST", id, MAIN_SERVICE_ROUTE ":restart", json_object(), error)
               : native_do(client, "POST", id, "/services",
                           spec_service(container->spec, MAIN_SERVICE), error);
}

static bool spawn_main(Client *client, Container *container, int64_t *ret_exit_code, GError **error)
{
    /* Docker makes the working directory. It is nearly always there. */
    g_autoptr(GError) cause = NULL;
    if (!spawn(client, container, &cause) &&
        g_strcmp0(error_detail(cause, "errno"), "ENOENT") == 0 &&
        native_mkdir(client, container->sandbox_id, spec_workdir(container->spec), NULL)) {
        g_clear_error(&cause);
        spawn(client, container, &cause);
    }
    container->has_service |= !cause;
    if (!cause)
        return true;
    if (g_strcmp0(error_detail(cause, "errno"), "EUSERS") == 0)
        return remote_process_fail_user(cause, spec_user(container->spec), error);
    if (error_detail(cause, "errno"))
        *ret_exit_code = remote_process_explain(&cause);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

static bool ready_sandbox(Client *client, Container *container, GError **error)
{
    bool has_run = container->state.status == CONTAINER_EXITED;
    if (!has_run && clock_now() - container->spec->created_at < FRESH_TIME)
        return true;
    if ((has_run && !guest_allow_sleep(client, container, false, error)) ||
        !guest_wake(client, container, error))
        return false;
    guest_fetch_output(client, container);
    return true;
}

static void fail_start(Client *client, Container *container, int64_t exit_code, const GError *cause)
{
    stop_serving(container);
    container_set(container, &container->state.failure, json_text(cause->message));
    g_mutex_lock(&container->lock);
    container->state.exit_code = exit_code;
    g_mutex_unlock(&container->lock);
    if (container->spec->host.removes_itself)
        remove_now(client, container, REMOVE_VOLUMES, NULL);
    else if (record_save(client, container, NULL) && container->state.status == CONTAINER_EXITED)
        guest_allow_sleep(client, container, true, NULL);
}

bool container_start(Client *client, Container *container, bool *ret_has_changed, GError **error)
{
    SCOPE_LOCK(&container->transition);
    if (container->state.status == CONTAINER_PAUSED)
        return fail(error, ERROR_CONFLICT, "cannot start a paused container, try unpause instead");
    *ret_has_changed = container->state.status != CONTAINER_RUNNING;
    if (!*ret_has_changed || !container_check_present(container, error))
        return !*ret_has_changed;
    bool is_first = container->state.status == CONTAINER_CREATED && !container->state.failure;
    int64_t exit_code = EXIT_NOT_STARTED;
    auto_json json_t *ports = ports_wanted(container->spec, error);
    if (!ports || !ready_sandbox(client, container, error) ||
        !guest_prepare(client, container, error) || !publish(client, container, ports, error) ||
        !spawn_main(client, container, &exit_code, error)) {
        fail_start(client, container, exit_code, *error);
        return false;
    }
    container_set(container, &container->state.failure, NULL);
    container_event(container, "start", NULL);
    begin_run(container, CONTAINER_RUNNING, clock_now());
    /* Of a first start without ports, the service tells a later adapter all. */
    g_autoptr(GError) unsaved = NULL;
    if ((!is_first || container->forwards->len > 0) && !record_save(client, container, &unsaved))
        note_failure(container, unsaved);
    return true;
}

/* ---- Stopping. */

static bool set_paused(Client *client, Container *container, bool pauses, GError **error)
{
    if (!native_operate(client, "POST", container->sandbox_id, pauses ? ":pause" : ":wake", NULL,
                        error))
        return false;
    container_set_status(container, pauses ? CONTAINER_PAUSED : CONTAINER_RUNNING);
    container_event(container, pauses ? "pause" : "unpause", NULL);
    /* One that was paused when the adapter started has had no binds since. */
    return pauses || container->folders->len > 0 || guest_serve_binds(client, container, error);
}

bool container_pause(Client *client, Container *container, bool pauses, GError **error)
{
    SCOPE_LOCK(&container->transition);
    bool is_paused = container->state.status == CONTAINER_PAUSED;
    if (pauses == is_paused)
        return fail(error, ERROR_CONFLICT, "container %s is %s paused", container->id,
                    pauses ? "already" : "not");
    return (is_paused || container_check_running(container, error)) &&
           set_paused(client, container, pauses, error);
}

/* Takes `transition`. *ret_exit_count is -1 unless it is up. */
static bool prepare_to_signal(Client *client, Container *container, int64_t *ret_exit_count,
                              GError **error)
{
    SCOPE_LOCK(&container->transition);
    *ret_exit_count = container_state_is_up(&container->state) ? container->state.exit_count : -1;
    return container->state.status != CONTAINER_PAUSED ||
           set_paused(client, container, false, error);
}

static bool has_exited_since(Container *container, int64_t exit_count)
{
    g_auto(ContainerState) state = container_state(container);
    return state.exit_count != exit_count;
}

static void announce_signal(Container *container, int signal)
{
    container_event(container, "kill", json_pack("{s:o}", "signal", json_sprintf("%d", signal)));
}

/* Without `transition`, which the watching thread needs, and so that a kill can cut a stop short.
 */
static bool end_main(Client *client, Container *container, int signal, int64_t seconds,
                     bool *ret_was_up, GError **error)
{
    int64_t exit_count = 0;
    g_autoptr(Waiter) waiter = waiter_new(&container->changes, error);
    if (!waiter || !prepare_to_signal(client, container, &exit_count, error))
        return false;
    *ret_was_up = exit_count >= 0;
    if (!*ret_was_up)
        return true;
    signal = seconds == 0 ? SIGKILL : signal;
    announce_signal(container, signal);
    backlog_hurry(container->backlog, true);
    seconds = seconds < 0 ? LONGEST_STOP_SECONDS : CLAMP(seconds, 1, LONGEST_STOP_SECONDS);
    json_t *request =
        json_pack("{s:i, s:o}", "signal", signal, "timeout", json_sprintf("%" PRId64 "s", seconds));
    g_autoptr(GError) cause = NULL;
    native_do(client, "POST", container->sandbox_id, MAIN_SERVICE_ROUTE ":stop", request, &cause);
    /* After an exit the sandbox may have been deleted under that request. */
    Deadline deadline = deadline_in(cause ? SECONDS(2) : MINUTES(5));
    while (!has_exited_since(container, exit_count))
        if (!waiter_wait(waiter, NULL, deadline))
            return fail(error, ERROR_INTERNAL, "cannot stop container %s: %s", container->id,
                        cause ? cause->message : "its exit was not reported");
    /* A client that has stopped a container with AutoRemove may use its name at once. */
    SCOPE_LOCK(&container->transition);
    return true;
}

bool container_stop(Client *client, Container *container, StopOptions options,
                    bool *ret_has_changed, GError **error)
{
    const ContainerConfig *config = &container->spec->config;
    int64_t signal = options.signal ? options.signal : SIGTERM;
    if (!options.signal && config->stop_signal && *config->stop_signal)
        signal_parse(config->stop_signal, &signal, NULL);
    int64_t seconds = json_is_integer(config->stop_timeout)
                          ? json_integer_value(config->stop_timeout)
                          : DEFAULT_STOP_SECONDS;
    if (!end_main(client, container, (int)signal, options.seconds ? *options.seconds : seconds,
                  ret_has_changed, error))
        return false;
    if (*ret_has_changed)
        container_event(container, "stop", NULL);
    return true;
}

static void count_restart(Container *container, int change)
{
    SCOPE_LOCK(&container->transition);
    container->restarts_wanted += change;
}

bool container_restart(Client *client, Container *container, StopOptions options, GError **error)
{
    count_restart(container, 1);
    bool has_stopped = container_stop(client, container, options, &(bool){0}, error);
    count_restart(container, -1);
    if (!has_stopped || !container_start(client, container, &(bool){0}, error))
        return false;
    container_event(container, "restart", NULL);
    return true;
}

bool container_kill(Client *client, Container *container, int signal, GError **error)
{
    bool was_up = false;
    if (signal == SIGKILL)
        return end_main(client, container, SIGKILL, 0, &was_up, error) &&
               (was_up ||
                fail(error, ERROR_CONFLICT, "container %s is not running", container->id));
    if (!container_check_running(container, error))
        return false;
    announce_signal(container, signal);
    return native_do(client, "POST", container->sandbox_id, "/processes/" MAIN_PROCESS ":signal",
                     json_pack("{s:i}", "signal", signal), error);
}

/* ---- Taking over from an earlier adapter. */

static json_t *list_sandboxes(Client *client, const DockerSettings *settings, GError **error)
{
    auto_json json_t *selector = json_pack("{s:s}", MARK_ENGINE, settings->engine);
    g_autofree char *labels = selector_format(selector);
    g_autofree char *path = client_path("/v1/sandboxes?label=%s", labels);
    auto_json json_t *sandboxes = client_list(client, path, error);
    /* A fork has its parent's labels, and is no container. */
    for (size_t i = json_array_size(sandboxes); i > 0; i--) {
        const json_t *sandbox = json_array_get(sandboxes, i - 1);
        if (json_get_string(sandbox, "parent_id") || !json_get_string(sandbox, "id") ||
            g_strcmp0(json_get_string(sandbox, "state"), "deleting") == 0)
            json_array_remove(sandboxes, i - 1);
    }
    return g_steal_pointer(&sandboxes);
}

/* One whose main process has exited meanwhile is resumed too, and its thread then sees to that. */
static void resume(Client *client, Container *container, const char *state, const json_t *service)
{
    auto_json json_t *ports = json_incref(container->state.ports);
    if (container->state.status == CONTAINER_CREATED) {
        json_decref(ports);
        ports = ports_wanted(container->spec, NULL);
    }
    g_autoptr(GError) error = NULL;
    if (!publish(client, container, ports, &error))
        note_failure(container, error);
    g_clear_error(&error);
    bool is_paused = g_str_has_prefix(state, "paus");
    if (!is_paused && !guest_serve_binds(client, container, &error))
        note_failure(container, error);
    if (!is_paused)
        guest_fetch_output(client, container);
    int64_t started_at = docker_time_parse(json_get_string(service, "started_at"));
    begin_run(container, is_paused ? CONTAINER_PAUSED : CONTAINER_RUNNING,
              started_at ? started_at
                         : MAX(container->state.started_at, container->spec->created_at));
}

static bool adopt(Client *client, Container *container, const char *state, GError **error)
{
    SCOPE_LOCK(&container->transition);
    g_autoptr(GError) cause = NULL;
    auto_json json_t *service =
        native_call(client, "GET", container->sandbox_id, MAIN_SERVICE_ROUTE, NULL, &cause);
    if (!service && !error_is(cause, ERROR_NOT_FOUND)) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    g_autofree char *old_policy = g_strdup(container->policy_digest);
    bool is_lost = g_str_equal(state, "failed");
    if ((!is_lost && !guest_update_policy(client, container, error)) ||
        (g_strcmp0(old_policy, container->policy_digest) != 0 &&
         !record_save(client, container, error)) ||
        !container_name_reserve(json_string_value(container->state.name), error))
        return false;
    container->has_service = container->lacks_output = service != NULL;
    containers_add(container);
    const char *service_state = json_get_string(service, "state");
    bool runs =
        g_strcmp0(service_state, "running") == 0 || g_strcmp0(service_state, "restarting") == 0;
    if (runs || (service && container->state.status != CONTAINER_EXITED))
        resume(client, container, state, service);
    else if (container_state_is_up(&container->state))
        end_run(client, container, EXIT_UNKNOWN, false);
    return true;
}

/* Its create was cut short, and no client has heard of it. One that has run has lost its record. */
static bool is_half_made(Client *client, const char *sandbox_id)
{
    g_autoptr(GError) cause = NULL;
    native_do(client, "GET", sandbox_id, MAIN_SERVICE_ROUTE, NULL, &cause);
    return error_is(cause, ERROR_NOT_FOUND);
}

bool containers_adopt(Client *client, const DockerSettings *settings, GError **error)
{
    auto_json json_t *sandboxes = list_sandboxes(client, settings, error);
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const char *id = json_get_string(json_array_get(sandboxes, i), "id");
        const char *state = json_get_string(json_array_get(sandboxes, i), "state");
        g_autoptr(GError) cause = NULL;
        g_autoptr(Container) container = record_load(client, settings, id, &cause);
        if (error_is(cause, ERROR_NOT_FOUND) && is_half_made(client, id))
            native_do(client, "DELETE", id, "", NULL, NULL);
        else if (!container || !adopt(client, container, state ? state : "", &cause))
            settings->note("%s is left as it is, and is no container now: %s", id, cause->message);
    }
    return sandboxes != NULL;
}

GPtrArray *containers_refresh(const DockerCall *call, GError **error)
{
    g_autoptr(GPtrArray) before = containers_list();
    auto_json json_t *sandboxes = list_sandboxes(call->client, call->settings, error);
    if (!sandboxes)
        return NULL;
    auto_json json_t *ids = json_object();
    for (size_t i = 0; i < json_array_size(sandboxes); i++)
        json_object_set_new(ids, json_get_string(json_array_get(sandboxes, i), "id"), json_true());
    for (guint i = 0; i < before->len; i++) {
        Container *container = before->pdata[i];
        if (json_object_get(ids, container->sandbox_id))
            continue;
        SCOPE_LOCK(&container->transition);
        if (container->state.status != CONTAINER_REMOVED)
            forget(container);
    }
    return containers_list();
}
