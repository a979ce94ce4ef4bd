#include "base/thread.h"

bool thread_start(const char *name, GThreadFunc run, void *data, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(GThread) thread = g_thread_try_new(name, run, data, &cause);
    return thread || fail(error, ERROR_UNAVAILABLE, "cannot start a thread: %s", cause->message);
}

typedef struct {
    bool (*run)(void *data, GError **error);
    void *data;
    GError **error;
    bool succeeded;
} Errand;

static void *run_errand(void *data)
{
    Errand *errand = data;
    errand->succeeded = errand->run(errand->data, errand->error);
    return NULL;
}

bool thread_run_apart(bool (*run)(void *data, GError **error), void *data, GError **error)
{
    Errand errand = {run, data, error};
    GThread *thread = g_thread_try_new("apart", run_errand, &errand, error);
    if (thread)
        g_thread_join(thread);
    return errand.succeeded;
}
