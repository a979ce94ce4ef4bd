/* Forwarded connections: those that the client asks for, and those that come to a listener. */
#pragma once

#include "api/ssh/peer.h"

typedef struct Forwards Forwards;

Forwards *forwards_new(Peer *peer);
void forwards_free(Forwards *forwards);
void forwards_step(Forwards *forwards);

/* Takes a request for a `direct-tcpip` channel, and answers it once the guest has. */
void forwards_connect(Forwards *forwards, ssh_message request);
/* Answers `tcpip-forward` and its cancellation. False if that is to be a refusal. */
bool forwards_listen(Forwards *forwards, ssh_message request);
bool forwards_cancel(Forwards *forwards, ssh_message request);
/* The path, in the guest, of a socket that leads to the client's agent. */
const char *forwards_agent_path(Forwards *forwards, GError **error);
