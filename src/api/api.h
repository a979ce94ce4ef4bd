/* The api process, as `space serve` starts it. */
#pragma once

#include "base/config.h"

typedef struct {
    int listener;              /* TCP, bound and non-blocking */
    const char *data_dir;      /* the one folder that it may write */
    const char *worker_socket; /* nobody listens there while the worker starts or restarts */
    int cluster_listener;      /* for workers, if worker_socket is NULL */
    const char *admin_token;   /* the first API key */
} ApiLaunch;

/* The settings of the api and of the folders that it uses; NULL-terminated. */
extern const Setting *const api_setting_tables[];

/* Runs once, as root: checks the settings and reads the files that only root can.
 * `trial_socket` is bound to the host that the listener will be on. */
bool api_prepare(int trial_socket, const char *data_dir, GError **error);
/* Runs unprivileged, in a process of its own, until it gets SIGTERM, which arrives blocked. */
bool api_run(const ApiLaunch *launch, GError **error);
