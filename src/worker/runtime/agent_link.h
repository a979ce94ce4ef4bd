/* The worker's side of wire/link.h. All that it reads from a guest is LinkReply and LinkRange. */
#pragma once

#include "worker/runtime/vm.h"

/* Beside the LINK_HANDSHAKE_ flags: give the agent a new token. */
#define HANDSHAKE_NEW_TOKEN (UINT32_C(1) << 31)

/* Sets the guest's clock and entropy. With LINK_HANDSHAKE_NEW_IDENTITY it gets a host name and
 * machine id made from `sandbox_id`. Keeps trying until the agent listens. */
bool agent_handshake(Vm *vm, uint32_t flags, const char *sandbox_id, int64_t timeout,
                     GError **error);
/* Opens the connection for the next handshake now, so that it will take a single packet. */
bool agent_await_handshake(Vm *vm, int64_t timeout, GError **error);
/* The same for the next request. The token must not change before it. */
bool agent_await_request(Vm *vm, int64_t timeout, GError **error);
bool agent_warm_up(const Vm *vm, int64_t timeout, GError **error);
/* Sends frames that the api has made. Of the reply, only the 8 bytes of its header are read. */
bool agent_request(const Vm *vm, GBytes *request, int64_t timeout, GError **error);
/* For the kinds that have no body, and a reply. */
bool agent_ask(const Vm *vm, LinkKind kind, int64_t timeout, GError **error);
/* Has the guest use the parts of `shape` that differ from `before`. The VM must have them already.
 * Memory that the guest cannot give up is ERROR_CONFLICT. */
bool agent_resize(const Vm *vm, Shape before, Shape shape, GError **error);
/* Sets *ret_agent to the connection with the ranges, unless the guest has too little to trim. */
bool agent_begin_trim(const Vm *vm, int64_t held, Deadline deadline, Stream **ret_agent,
                      GError **error);

/* A request's connection in two steps, since only the first needs the VM to stay as it is. */
typedef struct {
    int fd;
    bool is_open; /* ahead of time */
    LinkPreamble preamble;
} AgentDial;
bool agent_dial_begin(Vm *vm, AgentDial *ret, GError **error);
/* Takes the dial; returns its descriptor or -1. */
int agent_dial_finish(AgentDial *dial, GError **error);
