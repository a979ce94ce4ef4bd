/* Copies what a jailed process prints into a log of bounded size, without looking at it. */
#pragma once

#include "base/error.h"

/* The log holds at least the last half of this. */
#define OUTPUT_LOG_MAX ((size_t)256 << 10)

/* Opens the pipe behind `fd` anew for reading; refuses anything but a pipe. */
int output_reopen(int fd, GError **error);
/* Copies what is waiting now. Returns false once nobody can write more. */
bool output_drain(int output_fd, int log_fd);
/* Copies on a thread until the process ends, then calls `on_end`. Keeps its own descriptors. */
bool output_watch(int pid_fd, int output_fd, int log_fd, void (*on_end)(void *), void *data,
                  GError **error);
