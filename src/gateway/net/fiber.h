/* Runs the busy part of many connections on few threads, as switching between a thread for each
 * costs more than a small request does.
 *
 * A fiber is linear code whose deadline_poll lets the other fibers run. It must wait in no other
 * way, and hold no lock meanwhile. The thread that started it sleeps, and wakes to do the work that
 * would hold up the others. A new descriptor may come only from such work. */
#pragma once

#include "base/error.h"

/* Returns when `run` has. If no fiber can be made, it runs on this thread. */
void fiber_run(void (*run)(void *data), void *data);
/* For work that blocks or takes long. Outside a fiber it is a plain call. */
bool fiber_run_aside(bool (*run)(void *data, GError **error), void *data, GError **error);
