/* The gateway's one connection to the dialer, which comes and goes with the daemon. */
#pragma once

#include "rpc/gateway_methods.h"
#include "rpc/rpc.h"

/* Takes `fd`, and drops the connection before it. */
void uplink_replace(int fd, const RpcMethod *methods);
/* Takes `params`. `ret_fd` may be NULL. With no dialer it is ERROR_UNAVAILABLE at once. */
json_t *uplink_call(const char *method, json_t *params, int *ret_fd, GError **error);
