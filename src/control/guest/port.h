/* Who may reach a guest's port at its preview address: everybody if it is open and public; else
 * the holder of a cookie, for which a one-time ticket is traded. The store has only their hashes.
 */
#pragma once

#include "base/clock.h"
#include "control/sandbox/sandbox.h"

#define PORT_TICKET_LIFETIME MINUTES(5)
#define PORT_COOKIE_LIFETIME HOURS(24)
#define PORT_MAX_EXPOSURES 1024 /* of a sandbox */
#define PORT_MAX_PASSES 1024    /* live tickets and cookies of a sandbox */

/* On the bus, by port_key: some who could reach the port no longer may. */
#define TOPIC_PORT "port"

typedef struct {
    const char *sandbox_id;
    uint16_t number;
} Port;

char *port_key(Port port);

/* An exposure is a row of {port, protocol, visibility, host_header, desired_state, created_at,
 * updated_at}. */
json_t *port_open(Port port, const char *protocol, bool is_public, const char *host_header,
                  GError **error);
/* Ends public access, and every ticket and cookie. A port that was never opened has those too. */
json_t *port_close(Port port, GError **error);
json_t *port_list(const char *sandbox_id, GError **error);

/* `path` is where the browser is to land. Revoking the caller's key ends ticket and cookie. */
char *port_make_ticket(const Caller *caller, Port port, const char *path, GError **error);
/* The cookie's value. A used, expired or foreign ticket is ERROR_UNAUTHORIZED. */
char *port_redeem_ticket(Port port, const char *ticket, char **ret_path, GError **error);

/* Each is ERROR_UNAUTHORIZED if not so, whether or not there is such a sandbox. */
bool port_check_public(Port port, GError **error);
bool port_check_cookie(Port port, const char *cookie, GError **error);
/* Whether the guest is to see the preview's own Host, and not localhost. */
bool port_keeps_host(Port port);
