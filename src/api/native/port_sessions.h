/* Port and protocol sessions: a token's way to one port of a guest. */
#pragma once

#include "api/call.h"
#include "control/guest/session.h"

/* Serves /attach of a port session, as a TCP tunnel. */
bool port_session_serve_tunnel(ApiCall *call, const Session *session, GError **error);
