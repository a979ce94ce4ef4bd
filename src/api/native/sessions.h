/* Sessions as the native API shows them. */
#pragma once

#include "api/call.h"
#include "control/guest/session.h"

/* For a ROUTE_KEYED call on {sandbox_id}. A replay gives the same session with a new token. */
Session *api_session_create(const ApiCall *call, const SessionSpec *spec, GError **error);
/* The contract's Session. NULL gives NULL. */
json_t *api_session_to_json(const Session *session);
/* Its `attach` member; null unless it has a new token. */
json_t *api_attach_to_json(const Session *session);
