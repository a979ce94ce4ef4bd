/* What a client sends on the WebSocket of a process: input, signals and sizes. A thread of its own
 * passes them on, so that a process which writes before it reads cannot bring both to a halt. */
#pragma once

#include "api/native/attachment.h"
#include "control/guest/process.h"

typedef struct ProcessInput ProcessInput;

ProcessInput *process_input_start(const Attachment *attachment, const ProcessStream *stream,
                                  GError **error);
/* Ready once process_input_check would fail. */
struct pollfd process_input_watch(const ProcessInput *input);
/* Fails once the client has closed (ERROR_CLOSED) or has sent something that cannot be done. */
bool process_input_check(ProcessInput *input, GError **error);
/* From now on the client's frames are thrown away. */
void process_input_stop(ProcessInput *input);
/* Call it after closing the socket. Waits for the client to close too, and frees all. */
void process_input_finish(ProcessInput *input);
