/* What Ctrl-C and other ending signals do while the CLI has something going.
 *
 * They go to the guest's process if there is one. If there is none, or it cannot be reached, or
 * the signal is the third in quick succession, the CLI kills the process, deletes the sandbox that
 * it was making or using for one command, and exits. */
#pragma once

#include "client/client.h"

/* Call it before any other thread starts. */
bool interrupt_watch(const Client *client, GError **error);

/* operation_start for a create. No signal can come between the create and our knowing its id. */
json_t *interrupt_create_sandbox(Client *client, const json_t *request, GError **error);
void interrupt_keep_sandbox(void);
/* Deletes that sandbox, unless it is kept. */
bool interrupt_discard_sandbox(Client *client, GError **error);

/* From now on a signal waits a moment for interrupt_set_process. */
void interrupt_expect_process(void);
/* From now on signals go to this process. NULL ends that. */
void interrupt_set_process(const char *sandbox_id, const char *process_id);
/* Sends it a signal. */
bool interrupt_signal_process(Client *client, int number);
/* From now on the CLI posts to this path before it exits, to cancel a build. NULL ends that. */
void interrupt_set_cancel_path(const char *path);
