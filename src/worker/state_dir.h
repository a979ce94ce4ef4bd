/* The state directory: where things lie in it, and who is using it. */
#pragma once

#include "base/file.h"

#define state_path(...) path_join(state_dir(), __VA_ARGS__)
/* Below the pool, where reflinks work and only root can look. */
#define pool_path(...) state_path("pool", __VA_ARGS__)

/* Whether the directory of the settings may be used, or made. */
bool state_dir_check(GError **error);
/* Makes the directory of the settings if need be. */
bool state_dir_open(GError **error);
const char *state_dir(void);
/* Tells this directory's cgroups from those of another on the same host. */
const char *state_dir_instance(void);
/* The trimmed contents of the file `name`, which first gets `fresh` if it does not exist. */
char *state_dir_remember(const char *name, const char *fresh, GError **error);

typedef enum {
    STATE_LOCK_DAEMON, /* held by `serve`, `init` or `reset` */
    STATE_LOCK_WORKER, /* held by a worker, which can outlast its daemon for a moment */
} StateLock;

/* Takes the lock until this process ends. If another holds it, fails with ERROR_CONFLICT and sets
 * *ret_holder; with a NULL `ret_holder`, waits. */
bool state_dir_lock(StateLock lock, pid_t *ret_holder, GError **error);

/* Reads a JSON document of ours, refusing a `format` later than the given one. */
json_t *state_read_document(const char *path, int format, GError **error);
