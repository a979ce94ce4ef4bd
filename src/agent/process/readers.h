/* Sending a process's output to the connections that are attached to it. All of this needs the
 * table's lock, and none of it blocks. */
#pragma once

#include "agent/process/table.h"

#include <poll.h>

/* Puts a REPLY_STARTED. Returns the offset that output goes on from. */
uint64_t readers_put_started(const Process *process, uint64_t offset, FrameWriter *writer);
/* Takes the connection's descriptor. On failure this has replied. */
bool readers_add(Process *process, Connection *connection, uint64_t offset, uint32_t flags);
/* For a few seconds, or until a reader comes, no output is dropped. */
void readers_await(Process *process);

/* Sends each as much as it will take, and lets go of those that are done. */
void readers_send(Process *process);
/* Fills one entry for each reader, and returns their count. */
size_t readers_prepare_poll(const Process *process, struct pollfd *ret_waits);
/* Lets go of those that have left. */
void readers_handle_poll(Process *process, const struct pollfd *waits, size_t count);
/* False while the process should wait for a reader. */
bool readers_want_more(const Process *process);
