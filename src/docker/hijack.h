/* A process's streams on a client's connection: attach, exec and logs. */
#pragma once

#include "docker/call.h"
#include "docker/remote_process.h"

typedef struct {
    HttpExchange *http;
    bool is_raw; /* a terminal's output has no frames */

    bool is_upgraded, has_written, has_failed;
    GThread *input;
} Hijack;

/* Answers 101 if the client asks for an upgrade, and else 200, which has no way in. */
bool hijack_begin(Hijack *hijack, GError **error);
/* False once the client has gone. */
bool hijack_write(Hijack *hijack, Channel channel, const void *bytes, size_t size);

/* Runs `carry` on a thread that hijack_end waits for, if the connection has a way in. */
bool hijack_start_input(Hijack *hijack, GThreadFunc carry, void *data, GError **error);
/* For that thread: passes the client's bytes to the process until they end. */
void hijack_carry_input(const Hijack *hijack, RemoteProcess *process);
void hijack_end(Hijack *hijack);

/* Answers a request to resize the terminal of `process`, which is NULL if there is none. */
bool hijack_resize(DockerCall *call, RemoteProcess *process, GError **error);
