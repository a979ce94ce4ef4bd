/* A sandbox's network namespace: two taps and no route out. It is named nowhere, so it goes with
 * its last process or descriptor. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* These three return a descriptor, or -1. */
int network_make(GError **error);
int network_of_process(pid_t pid, GError **error);
/* A non-blocking IPv4 socket inside the namespace. */
int network_socket(int network_fd, int type, GError **error);

/* Runs `run` with the calling thread inside the namespace. */
bool network_run_inside(int network_fd, bool (*run)(void *data, GError **error), void *data,
                        GError **error);

/* Adds network_tx_bytes and network_rx_bytes, as the guest's workloads see them, to `stats`. */
void network_add_stats(int network_fd, json_t *stats);
