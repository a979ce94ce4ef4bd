/* The worker's channel to the dialer, and the api's methods that only pass through it. */
#pragma once

#include "rpc/rpc.h"

extern const RpcMethod dialer_link_methods[];

/* If the dialer dies later, so does this process: its successor then adopts the sandboxes, and
 * introduces their gateways to the new dialer. */
bool dialer_link_open(const char *socket_path, GError **error);
/* False in `space init`, where guests have no gateways. */
bool dialer_link_is_open(void);
/* Takes `params`, and borrows `fd` unless it is -1. */
json_t *dialer_link_call(const char *method, json_t *params, int fd, GError **error);
