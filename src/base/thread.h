#pragma once

#include "base/error.h"

/* Runs `run(data)` on a detached thread. On failure `data` is still the caller's. */
bool thread_start(const char *name, GThreadFunc run, void *data, GError **error);

/* Runs `run` on a new thread and waits for it. For work that changes a thread for good, such as
 * entering a mount namespace. */
bool thread_run_apart(bool (*run)(void *data, GError **error), void *data, GError **error);
