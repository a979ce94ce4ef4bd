/* The stream of a process or terminal session. The first attach starts the command, which the
 * session keeps as its secret. */
#pragma once

#include "api/native/attachment.h"
#include "control/guest/command.h"

bool process_events_serve(Attachment *attachment, GError **error);
/* Whether server-sent events, which carry no input, can start this command. */
bool process_events_check_startable(const Command *command, GError **error);

/* The session's own id, unless it was made for a process that existed. */
const char *session_process_id(const Session *session);
/* The contract's word for how a process ended. */
const char *process_ending_name(ProcessEnding ending);
