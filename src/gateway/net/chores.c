#include "gateway/net/chores.h"

#include "base/cleanup.h"

static GMutex lock;
static GCond changed;
static bool is_requested;

void chores_request(void)
{
    SCOPE_LOCK(&lock);
    if (!is_requested)
        g_cond_signal(&changed);
    is_requested = true;
}

static void await_request(void)
{
    g_mutex_lock(&lock);
    while (!is_requested)
        g_cond_wait(&changed, &lock);
    g_mutex_unlock(&lock);
    g_usleep(G_USEC_PER_SEC);
    SCOPE_LOCK(&lock);
    is_requested = false;
}

void chores_serve(bool (*run)(void))
{
    for (;;) {
        await_request();
        if (run())
            chores_request();
    }
}
