/* The routes under /v1/sessions, which an attach token opens and an API key does not. */
#pragma once

#include "api/call.h"
#include "control/guest/session.h"

/* The session that {session_id} names, if the request's headers hold its token: as a bearer token
 * or as a WebSocket subprotocol. A token in the query is refused, since URLs end up in logs. */
Session *data_plane_session(const ApiCall *call, GError **error);
/* The subprotocol that is a token, or NULL. A browser insists that it be named in the answer. */
char *data_plane_token_protocol(const HttpHead *request);
