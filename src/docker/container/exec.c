/* Commands in a running container. The adapter alone remembers them, and only the latest. */
#include "base/cleanup.h"
#include "base/id.h"
#include "base/thread.h"
#include "docker/clients.h"
#include "docker/container/container.h"
#include "docker/hijack.h"
#include "docker/members.h"
#include "docker/native.h"
#include "docker/routes.h"

/* Of those that have ended, and of those that were never started. */
#define EXECS_KEPT 4096
#define EXIT_LOST 255

typedef struct {
    /* These never change. */
    char *id, *container_id, *sandbox_id;
    json_t *process_config; /* as Docker shows it */
    bool has_stdin, has_stdout, has_stderr, has_terminal;
    RemoteProcess *process;
    DetachKeys detach_keys;

    /* Under `lock`. */
    json_t *command; /* the native request, until it is started */
    bool is_running, has_ended;
    int64_t pid, exit_code;
} Exec;

static GMutex lock;
static GCond has_started;
static GHashTable *execs; /* by id */
static GQueue idle_ids;   /* oldest first; one that runs may be listed too */

static void clear_exec(void *data)
{
    Exec *exec = data;
    g_free(exec->id);
    g_free(exec->container_id);
    g_free(exec->sandbox_id);
    json_decref(exec->process_config);
    json_decref(exec->command);
    remote_process_unref(exec->process);
}

static void exec_unref(Exec *exec)
{
    g_atomic_rc_box_release_full(exec, clear_exec);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Exec, exec_unref)

/* Needs the lock. */
static void keep_for_a_while(Exec *exec)
{
    if (!execs)
        execs = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)exec_unref);
    g_hash_table_replace(execs, exec->id, g_atomic_rc_box_acquire(exec));
    g_queue_push_tail(&idle_ids, g_strdup(exec->id));
    g_autofree char *id = idle_ids.length > 2 * EXECS_KEPT ? g_queue_pop_head(&idle_ids) : NULL;
    const Exec *oldest = id ? g_hash_table_lookup(execs, id) : NULL;
    if (oldest && !oldest->is_running && oldest != exec)
        g_hash_table_remove(execs, id);
}

static Exec *find_exec(const char *id, GError **error)
{
    SCOPE_LOCK(&lock);
    Exec *exec = execs ? g_hash_table_lookup(execs, id) : NULL;
    if (!exec)
        error_set(error, ERROR_NOT_FOUND, "No such exec instance: %s", id);
    return exec ? g_atomic_rc_box_acquire(exec) : NULL;
}

/* ---- Creating. */

static bool check_user(Client *client, const Container *container, const char *user, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (g_regex_match_simple("^(root|[0-9]+)(:[0-9]+)?\\z", user, 0, 0) ||
        native_do(client, "POST", container->sandbox_id, "/files:stat",
                  json_pack("{s:s, s:s}", "path", "/", "user", user), &cause) ||
        g_strcmp0(error_detail(cause, "errno"), "EUSERS") != 0)
        return true;
    return remote_process_fail_user(cause, user, error);
}

static const char *given_or(const json_t *body, const char *key, const char *otherwise)
{
    return member_is_set(body, key) ? json_get_string(body, key) : otherwise;
}

/* Arguments can take a megabyte, and thousands of execs are kept. */
static json_t *describe_process(const json_t *body)
{
    const json_t *words = json_object_get(body, "Cmd");
    json_t *arguments = json_array();
    size_t size = 0;
    for (size_t i = 1; i < json_array_size(words) && size < 16384; i++) {
        size += json_string_length(json_array_get(words, i)) + sizeof(json_t);
        json_array_append_new(arguments, size < 16384 ? json_incref(json_array_get(words, i))
                                                      : json_string("..."));
    }
    return json_pack("{s:b, s:O, s:o, s:b, s:s}", "tty", json_get_bool(body, "Tty"), "entrypoint",
                     json_array_get(words, 0), "arguments", arguments, "privileged",
                     json_get_bool(body, "Privileged"), "user", given_or(body, "User", ""));
}

static Exec *exec_new(const Container *container, const json_t *body)
{
    Exec *exec = g_atomic_rc_box_new(Exec);
    *exec = (Exec){
        random_hex(DOCKER_ID_LENGTH / 2),
        g_strdup(container->id),
        g_strdup(container->sandbox_id),
        describe_process(body),
        json_get_bool(body, "AttachStdin"),
        json_get_bool(body, "AttachStdout"),
        json_get_bool(body, "AttachStderr"),
        json_get_bool(body, "Tty"),
        remote_process_new(),
    };
    exec->command = json_pack("{s:O, s:s, s:s, s:o, s:o*}", "command", json_object_get(body, "Cmd"),
                              "user", given_or(body, "User", spec_user(container->spec)), "cwd",
                              given_or(body, "WorkingDir", spec_workdir(container->spec)), "env",
                              variables_from_list(json_object_get(body, "Env")), "pty",
                              exec->has_terminal
                                  ? terminal_from_console_size(json_object_get(body, "ConsoleSize"))
                                  : NULL);
    return exec;
}

static void announce(const Exec *exec, const char *what, json_t *more)
{
    auto_json json_t *attributes = more ? more : json_object();
    g_autoptr(Container) container = container_find(exec->container_id, NULL);
    g_autofree char *action =
        more ? g_strdup(what)
             : g_strdup_printf("%s: %s", what, json_get_string(exec->process_config, "entrypoint"));
    json_object_set_new(attributes, "execID", json_string(exec->id));
    if (container)
        container_event(container, action, g_steal_pointer(&attributes));
}

static bool create_exec(DockerCall *call, GError **error)
{
    static const Member members[] = {
        {"Cmd", MEMBER_STRINGS},       {"Env", MEMBER_STRINGS},       {"User", MEMBER_STRING},
        {"WorkingDir", MEMBER_STRING}, {"Tty", MEMBER_BOOL},          {"AttachStdin", MEMBER_BOOL},
        {"AttachStdout", MEMBER_BOOL}, {"AttachStderr", MEMBER_BOOL}, {0},
    };
    const json_t *body = call->body;
    g_autoptr(Container) container = container_find(call->name, error);
    if (!container || !members_check(body, members, error))
        return false;
    if (!member_is_set(body, "Cmd"))
        return fail(error, ERROR_INVALID, "No exec command specified");
    if (!container_check_running(container, error) ||
        !check_user(call->client, container, given_or(body, "User", "root"), error))
        return false;
    g_autoptr(Exec) exec = exec_new(container, body);
    if (exec->has_terminal && !detach_keys_parse(json_get_string(body, "DetachKeys")
                                                     ?: json_get_string(body, "detachKeys"),
                                                 &exec->detach_keys, error))
        return false;
    g_mutex_lock(&lock);
    keep_for_a_while(exec);
    g_mutex_unlock(&lock);
    announce(exec, "exec_create", NULL);
    return docker_respond(call, 201, json_pack("{s:s}", "Id", exec->id));
}

/* ---- Running. */

typedef struct {
    Exec *exec;
    json_t *command;
    Hijack *hijack; /* NULL if it is detached */
    bool has_input;
} Run;

static void on_start(int64_t pid, void *data)
{
    SCOPE_LOCK(&lock);
    ((Run *)data)->exec->pid = pid;
    g_cond_broadcast(&has_started);
}

/* A client that has gone does not end the command, whose output is then discarded. */
static void on_output(Channel channel, const void *bytes, size_t size, void *data)
{
    const Run *run = data;
    if (run->hijack && (channel == CHANNEL_STDOUT ? run->exec->has_stdout : run->exec->has_stderr))
        hijack_write(run->hijack, channel, bytes, size);
}

static int64_t report_failure(Run *run, bool has_run, GError **error)
{
    int exit_code = has_run ? EXIT_LOST : remote_process_explain(error);
    g_autofree char *line =
        has_run ? g_strdup_printf("space: %s\n", (*error)->message)
                : g_strdup_printf("OCI runtime exec failed: exec failed: %s: unknown\r\n",
                                  (*error)->message);
    if (run->hijack)
        hijack_write(run->hijack, has_run ? CHANNEL_STDERR : CHANNEL_STDOUT, line, strlen(line));
    return exit_code;
}

static void see_through(Client *client, Run *run)
{
    Exec *exec = run->exec;
    Following following = {exec->sandbox_id,
                           NULL,
                           run->command,
                           on_start,
                           on_output,
                           run,
                           run->has_input || exec->has_terminal};
    g_autoptr(GError) error = NULL;
    int64_t exit_code = remote_process_follow(exec->process, client, &following, &error)
                            ? following.exit_code
                            : report_failure(run, following.has_started, &error);
    announce(exec, "exec_die", json_pack("{s:o}", "exitCode", json_sprintf("%" PRId64, exit_code)));
    SCOPE_LOCK(&lock);
    exec->exit_code = exit_code;
    exec->is_running = false;
    exec->has_ended = true;
    keep_for_a_while(exec);
    g_cond_broadcast(&has_started);
}

static void *run_detached(void *data)
{
    g_autofree Run *run = data;
    g_autoptr(PooledClient) client = docker_client_take();
    see_through(client, run);
    json_decref(run->command);
    exec_unref(run->exec);
    return NULL;
}

/* It returns once the command runs, so that a client can act on that. */
static bool start_detached(DockerCall *call, Exec *exec, json_t *command)
{
    Run *run = g_new(Run, 1);
    *run = (Run){g_atomic_rc_box_acquire(exec), json_incref(command)};
    g_thread_unref(g_thread_new("exec", run_detached, run));
    g_mutex_lock(&lock);
    while (!exec->pid && !exec->has_ended)
        g_cond_wait(&has_started, &lock);
    g_mutex_unlock(&lock);
    return docker_respond_empty(call, 200);
}

static void *carry_input(void *data)
{
    const Run *run = data;
    hijack_carry_input(run->hijack, run->exec->process);
    if (!run->exec->has_terminal)
        remote_process_close_input(run->exec->process);
    return NULL;
}

static json_t *claim(Exec *exec, GError **error)
{
    g_autoptr(Container) container = container_find(exec->container_id, error);
    if (!container || !container_check_running(container, error))
        return NULL;
    SCOPE_LOCK(&lock);
    if (!exec->command)
        error_set(error, ERROR_CONFLICT, "exec command %s has already run", exec->id);
    exec->is_running |= exec->command != NULL;
    return g_steal_pointer(&exec->command);
}

static bool start_exec(DockerCall *call, GError **error)
{
    g_autoptr(Exec) exec = find_exec(call->name, error);
    auto_json json_t *command = exec ? claim(exec, error) : NULL;
    if (!command)
        return false;
    announce(exec, "exec_start", NULL);
    if (json_get_bool(call->body, "Detach"))
        return start_detached(call, exec, command);
    Hijack hijack = {call->http, json_get_bool(call->body, "Tty"), exec->detach_keys};
    Run run = {exec, command, &hijack};
    hijack.has_failed = !hijack_begin(&hijack, NULL);
    run.has_input = exec->has_stdin && hijack.is_upgraded && !hijack.has_failed &&
                    hijack_start_input(&hijack, carry_input, &run, NULL);
    json_object_set_new(command, "stdin", json_boolean(run.has_input));
    /* The exit code is stored before the stream ends: the CLI would take none for 0. */
    see_through(call->client, &run);
    hijack_end(&hijack);
    return true;
}

static bool inspect_exec(DockerCall *call, GError **error)
{
    g_autoptr(Exec) exec = find_exec(call->name, error);
    if (!exec)
        return false;
    g_mutex_lock(&lock);
    json_t *json = json_pack(
        "{s:s, s:s, s:b, s:o, s:I, s:O, s:b, s:b, s:b, s:b, s:s}", "ID", exec->id, "ContainerID",
        exec->container_id, "Running", exec->is_running, "ExitCode",
        exec->has_ended ? json_integer(exec->exit_code) : json_null(), "Pid", exec->pid,
        "ProcessConfig", exec->process_config, "OpenStdin", exec->has_stdin, "OpenStdout",
        exec->has_stdout, "OpenStderr", exec->has_stderr, "CanRemove", false, "DetachKeys", "");
    g_mutex_unlock(&lock);
    return docker_respond(call, 200, json);
}

static bool resize_exec(DockerCall *call, GError **error)
{
    g_autoptr(Exec) exec = find_exec(call->name, error);
    return exec && hijack_resize(call, exec->has_terminal ? exec->process : NULL, error);
}

const DockerRoute docker_exec_routes[] = {
    {"POST", "/containers/*/exec", create_exec, DOCKER_JSON},
    {"POST", "/exec/*/start", start_exec, DOCKER_JSON},
    {"POST", "/exec/*/resize", resize_exec},
    {"GET", "/exec/*/json", inspect_exec},
    {0},
};
