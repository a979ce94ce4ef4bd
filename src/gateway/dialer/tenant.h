/* The gateways that the dialer serves, each with the dialer's own copy of its rules. A gateway
 * parses what a guest sends, so it is trusted no more than the guest. */
#pragma once

#include "model/network/verdict.h"
#include "rpc/gateway_methods.h"
#include "rpc/rpc.h"

/* Takes `fd`, and answers the gateway's calls with `methods`. */
bool tenant_attach(const char *name, int fd, const RpcMethod *methods, GError **error);
bool tenant_configure(const char *name, const char *sandbox_id, const NetworkRules *rules,
                      int names_fd, GError **error);
json_t *tenant_stats(const char *name);
void tenant_settle(const char *name);
/* Those of one sandbox, or all for NULL. */
void tenants_settle(const char *sandbox_id);

/* What the handlers of a gateway's calls work from. */
typedef struct {
    char *sandbox_id;
    NetworkRules rules;
    GMutex *api_turn; /* for api_link_call; borrowed */
} CallingGateway;

/* Fails for a gateway that has no sandbox yet. */
bool calling_gateway_of(const RpcCall *call, CallingGateway *caller, GError **error);
void calling_gateway_clear(CallingGateway *caller);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CallingGateway, calling_gateway_clear)
