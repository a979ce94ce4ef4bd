/* The link: the unprivileged process that stands between a worker and the network. It keeps the
 * lease, relays the apis' calls to the worker's socket, and moves files to and from the bucket. */
#pragma once

#include "base/error.h"

typedef struct {
    int listener;         /* TCP, for the apis */
    int worker_listener;  /* Unix, for the worker */
    const char *data_dir; /* the one folder that it may write */
    const char *worker_socket;
} LinkLaunch;

/* Runs until SIGTERM, which arrives blocked, or until the cluster refuses this worker. */
bool link_run(const LinkLaunch *launch, GError **error);
