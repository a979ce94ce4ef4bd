/* Making commands, and the sessions of processes and terminals. */
#pragma once

#include "api/call.h"
#include "control/guest/session.h"

/* The contract's Command. NULL gives NULL. */
json_t *api_command_to_json(const Session *session);
