/* Sockets in a guest whose other end is ours. */
#pragma once

#include "control/guest/agent.h"

/* It listens until it is freed, or the guest's VMM goes. */
typedef struct {
    char *sandbox_id;
    uint64_t id;
    uint16_t port;
    AgentCall *call;
} GuestListener;

/* `place` is a host, for which port 0 is any free one; or the absolute path of a Unix socket that
 * only `owner` can use. */
GuestListener *guest_listener_open(const char *sandbox_id, const char *place, uint16_t port,
                                   const char *owner, GError **error);
void guest_listener_free(GuestListener *listener);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GuestListener, guest_listener_free)

/* Waits for the next connection. NULL with no error if `wait` has ended first, or it has gone. */
Guest *guest_listener_accept(GuestListener *listener, AgentWait *wait, GError **error);

/* A connection that the guest makes to `host`, under its network policy. */
Guest *guest_connect(const char *sandbox_id, const char *host, uint16_t port, GError **error);
