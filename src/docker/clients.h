/* Connections to the native API, which stay open from one Docker command to the next. */
#pragma once

#include "client/client.h"

/* Call it before any other thread starts. */
void docker_clients_init(const Client *model);

/* A Client that goes back to the pool at the end of its scope:
 * `g_autoptr(PooledClient) client = docker_client_take()`. */
typedef Client PooledClient;
PooledClient *docker_client_take(void);
void docker_client_release(PooledClient *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PooledClient, docker_client_release)
