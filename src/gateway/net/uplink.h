/* The gateway's one connection to the dialer, which comes and goes with the daemon. */
#pragma once

#include "gateway/net/loop.h"
#include "rpc/gateway_methods.h"
#include "rpc/rpc.h"

typedef struct Call Call;

/* Takes `fd`, and drops the connection before it. `methods` run on threads of the channel. */
void uplink_replace(int fd, const RpcMethod *methods);

/* Takes `params`. Wakes `task` when the call has ended, within a minute. With no dialer it ends
 * at once, with ERROR_UNAVAILABLE. */
Call *uplink_call(Task *task, const char *method, json_t *params);
/* False for NULL. */
bool call_is_pending(const Call *call);
/* Frees a call that has ended, sets *call to NULL and returns its result. `ret_fd` may be NULL. */
json_t *call_finish(Call **call, int *ret_fd, GError **error);
/* A pending call is abandoned. */
void call_free(Call *call);
