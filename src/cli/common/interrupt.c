#include "cli/common/interrupt.h"

#include "base/cleanup.h"
#include "base/thread.h"
#include "cli/common/output.h"
#include "cli/common/terminal.h"
#include "client/operation.h"

#include <signal.h>

#define INSISTENCE_COUNT 3
#define INSISTENCE_PERIOD SECONDS(2)
/* For a server that hangs while we tidy up. */
#define GIVE_UP_SECONDS 20
#define START_PATIENCE SECONDS(2)

static GMutex lock; /* held across the create and the delete */
static char *own_sandbox_id;
static char *signal_path, *cancel_path;
static sigset_t watched;
static bool expects_process;
static GCond process_known;

json_t *interrupt_create_sandbox(Client *client, const json_t *request, GError **error)
{
    SCOPE_LOCK(&lock);
    json_t *accepted = operation_start(client, "POST", "/v1/sandboxes", request, error);
    own_sandbox_id = g_strdup(json_get_string(accepted, "sandbox_id"));
    return accepted;
}

void interrupt_keep_sandbox(void)
{
    SCOPE_LOCK(&lock);
    g_clear_pointer(&own_sandbox_id, g_free);
}

static bool discard_locked(Client *client, GError **error)
{
    g_autofree char *id = g_steal_pointer(&own_sandbox_id);
    if (!id)
        return true;
    g_autoptr(GError) cause = NULL;
    auto_json json_t *operation = operation_run(client, "DELETE", id, "", NULL, &cause);
    return operation || error_is(cause, ERROR_NOT_FOUND) ||
           fail(error, error_code(cause), "cannot delete %s: %s", id, cause->message);
}

bool interrupt_discard_sandbox(Client *client, GError **error)
{
    SCOPE_LOCK(&lock);
    return discard_locked(client, error);
}

void interrupt_expect_process(void)
{
    SCOPE_LOCK(&lock);
    expects_process = true;
}

/* It may be running already, and would be left behind in a sandbox that stays. */
static void await_process(void)
{
    SCOPE_LOCK(&lock);
    Deadline deadline = deadline_in(START_PATIENCE);
    while (expects_process && !own_sandbox_id && g_cond_wait_until(&process_known, &lock, deadline))
        ;
}

void interrupt_set_process(const char *sandbox_id, const char *process_id)
{
    SCOPE_LOCK(&lock);
    expects_process = false;
    g_cond_signal(&process_known);
    g_free(signal_path);
    signal_path = process_id
                      ? client_path("/v1/sandboxes/%s/processes/%s:signal", sandbox_id, process_id)
                      : NULL;
}

void interrupt_set_cancel_path(const char *path)
{
    SCOPE_LOCK(&lock);
    g_free(cancel_path);
    cancel_path = g_strdup(path);
}

static bool signal_locked(Client *client, int number)
{
    auto_json json_t *request = json_pack("{si}", "signal", number);
    return signal_path && client_do(client, "POST", signal_path, request, NULL);
}

bool interrupt_signal_process(Client *client, int number)
{
    SCOPE_LOCK(&lock);
    return signal_locked(client, number);
}

G_NORETURN static void give_up(Client *client, int number)
{
    terminal_restore();
    /* Before the kill, or the main thread could see the process end, and exit with its status. */
    g_mutex_lock(&lock);
    signal_locked(client, SIGKILL);
    if (cancel_path)
        client_do(client, "POST", cancel_path, NULL, NULL);
    g_autoptr(GError) error = NULL;
    if (!discard_locked(client, &error))
        output_error(error);
    /* Dying of the signal tells a calling shell to stop its script too. */
    pthread_sigmask(SIG_UNBLOCK, &watched, NULL);
    (void)raise(number);
    _exit(128 + number);
}

static void *watch(void *client)
{
    Deadline streak_end = 0;
    for (int number = 0, streak = 0; sigwait(&watched, &number) == 0;) {
        streak = deadline_poll_ms(streak_end) > 0 ? streak + 1 : 1;
        streak_end = deadline_in(INSISTENCE_PERIOD);
        alarm(GIVE_UP_SECONDS);
        await_process();
        if (streak == INSISTENCE_COUNT || !interrupt_signal_process(client, number))
            give_up(client, number);
        alarm(0);
    }
    return NULL;
}

bool interrupt_watch(const Client *client, GError **error)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    sigemptyset(&watched);
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        struct sigaction action;
        sigaction(numbers[i], NULL, &action);
        if (action.sa_handler != SIG_IGN) /* as under nohup */
            sigaddset(&watched, numbers[i]);
    }
    sigset_t blocked = watched;
    sigaddset(&blocked, SIGWINCH); /* for terminal_watch_size */
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    return thread_start("signals", watch, client_copy(client), error);
}
