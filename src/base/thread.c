#include "base/thread.h"

bool thread_start(const char *name, GThreadFunc run, void *data, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(GThread) thread = g_thread_try_new(name, run, data, &cause);
    return thread || fail(error, ERROR_UNAVAILABLE, "cannot start a thread: %s", cause->message);
}
