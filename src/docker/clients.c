#include "docker/clients.h"

#include "base/cleanup.h"

#define MAX_IDLE 32

static Client *original;
static GMutex lock;
static GQueue idle;

void docker_clients_init(const Client *model)
{
    original = client_copy(model);
}

PooledClient *docker_client_take(void)
{
    SCOPE_LOCK(&lock);
    return idle.length ? g_queue_pop_head(&idle) : client_copy(original);
}

void docker_client_release(PooledClient *client)
{
    SCOPE_LOCK(&lock);
    g_queue_push_head(&idle, client);
    if (idle.length > MAX_IDLE)
        client_free(g_queue_pop_tail(&idle));
}
