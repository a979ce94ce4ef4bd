#pragma once

#include "base/error.h"

/* Runs `run(data)` on a detached thread. On failure `data` is still the caller's. */
bool thread_start(const char *name, GThreadFunc run, void *data, GError **error);
