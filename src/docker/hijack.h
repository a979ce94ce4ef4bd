/* A process's streams on a client's connection: attach, exec and logs. */
#pragma once

#include "docker/call.h"
#include "docker/remote_process.h"

#define DETACH_KEYS_MAX 16

/* The bytes with which a terminal's client leaves. A length of 0 means none. */
typedef struct {
    char bytes[DETACH_KEYS_MAX];
    size_t length;
} DetachKeys;

/* Such as "ctrl-x,q". NULL and "" stand for "ctrl-p,ctrl-q". */
bool detach_keys_parse(const char *text, DetachKeys *ret, GError **error);

typedef struct {
    HttpExchange *http;
    bool is_raw; /* a terminal's output has no frames */
    DetachKeys detach_keys;

    bool is_upgraded, has_written, has_failed;
    GThread *input;
} Hijack;

/* Answers 101 if the client asks for an upgrade, and else 200, which has no way in. */
bool hijack_begin(Hijack *hijack, GError **error);
/* False once the client has gone. */
bool hijack_write(Hijack *hijack, Channel channel, const void *bytes, size_t size);

/* Runs `carry` on a thread that hijack_end waits for, if the connection has a way in. */
bool hijack_start_input(Hijack *hijack, GThreadFunc carry, void *data, GError **error);
/* For that thread: passes the client's bytes to the process until they end, or it detaches. */
void hijack_carry_input(const Hijack *hijack, RemoteProcess *process);
void hijack_end(Hijack *hijack);

/* Answers a request to resize the terminal of `process`, which is NULL if there is none. */
bool hijack_resize(DockerCall *call, RemoteProcess *process, GError **error);
