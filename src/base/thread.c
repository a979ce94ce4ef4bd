#include "base/thread.h"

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
