/* A `session` channel: its requests, and then the one command that it runs. */
#pragma once

#include "api/ssh/forward.h"

typedef struct SessionChannel SessionChannel;

/* Accepts the request for the channel, or returns NULL. */
SessionChannel *session_channel_accept(Peer *peer, Forwards *forwards, ssh_message request);
/* Hangs up on its command, which session_channel_free then waits for. */
void session_channel_hang_up(SessionChannel *session);
void session_channel_free(SessionChannel *session);

bool session_channel_is(const SessionChannel *session, ssh_channel channel);
/* True if the request is granted. */
bool session_channel_serve(SessionChannel *session, ssh_message request);
/* False once it is over. */
bool session_channel_step(SessionChannel *session);
