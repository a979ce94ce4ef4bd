#include "base/thread.h"

#include "base/cleanup.h"

bool thread_start(const char *name, GThreadFunc run, void *data, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(GThread) thread = g_thread_try_new(name, run, data, &cause);
    return thread || fail(error, ERROR_UNAVAILABLE, "cannot start a thread: %s", cause->message);
}

struct Errand {
    bool (*run)(void *data, GError **error);
    void *data;
    GThread *thread;
    GError *error;
    bool succeeded;
};

static void *run_errand(void *data)
{
    Errand *errand = data;
    errand->succeeded = errand->run(errand->data, &errand->error);
    return NULL;
}

Errand *errand_start(bool (*run)(void *data, GError **error), void *data)
{
    Errand *errand = g_memdup2(&(Errand){run, data}, sizeof *errand);
    errand->thread = g_thread_try_new("errand", run_errand, errand, &errand->error);
    return errand;
}

bool errand_finish(Errand *errand, GError **error)
{
    g_autofree Errand *finished = errand;
    if (finished->thread)
        g_thread_join(finished->thread);
    if (finished->error)
        g_propagate_error(error && !*error ? error : NULL, finished->error);
    return finished->succeeded;
}

bool thread_run_apart(bool (*run)(void *data, GError **error), void *data, GError **error)
{
    return errand_finish(errand_start(run, data), error);
}

void wakeup_send(Wakeup *wakeup)
{
    SCOPE_LOCK(&wakeup->lock);
    wakeup->is_sent = true;
    g_cond_signal(&wakeup->changed);
}

bool wakeup_wait(Wakeup *wakeup, Deadline deadline)
{
    SCOPE_LOCK(&wakeup->lock);
    while (!wakeup->is_sent)
        if (!g_cond_wait_until(&wakeup->changed, &wakeup->lock, deadline))
            return false;
    wakeup->is_sent = false;
    return true;
}
