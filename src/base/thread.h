#pragma once

#include "base/error.h"

/* Runs `run(data)` on a detached thread. On failure `data` is still the caller's. */
bool thread_start(const char *name, GThreadFunc run, void *data, GError **error);

/* Work that goes on beside the caller's, on a new thread. */
typedef struct Errand Errand;
Errand *errand_start(bool (*run)(void *data, GError **error), void *data);
/* Waits for it and frees it. Its error is dropped if `*error` is set already. */
bool errand_finish(Errand *errand, GError **error);
/* Both at once, for work that changes a thread for good, such as entering a mount namespace. */
bool thread_run_apart(bool (*run)(void *data, GError **error), void *data, GError **error);
