/* The Connect protocol with its JSON codec: unary calls, and streams of enveloped messages. */
#pragma once

#include "api/e2b/sandbox.h"
#include "control/guest/agent.h"
#include "http/server.h"

#define CONNECT_MESSAGE_MAX ((size_t)16 << 20)

typedef struct {
    HttpExchange *http;
    const E2bSandbox *sandbox;
    const char *sandbox_id; /* the core's */
    char *user;             /* NULL for the default */
    json_t *request;        /* the first message */
    int64_t timeout;        /* 0 for none */
    Deadline deadline;
    int64_t keep_alive_period;
} ConnectCall;

/* One of the two is set. A stream's handler only sends messages; its end is sent for it. */
typedef struct {
    const char *path; /* NULL ends a table */
    json_t *(*unary)(ConnectCall *call, GError **error);
    bool (*stream)(ConnectCall *call, GError **error);
} ConnectMethod;

/* Reports a failure to the client itself, unless it is the sandbox's absence. */
bool connect_serve(HttpExchange *exchange, const ConnectMethod *method, const E2bSandbox *sandbox,
                   GError **error);

/* Takes `message`. */
bool connect_send(ConnectCall *call, json_t *message, GError **error);
/* Replaces call->request with the client's next message; with NULL after the last. */
bool connect_receive(ConnectCall *call, GError **error);

/* Ends when the client goes, at the call's deadline, or when a keepalive is due. */
AgentWait connect_wait(const ConnectCall *call);
/* After such a wait has ended: true if it is only that a keepalive is due. */
bool connect_check(const ConnectCall *call, GError **error);

/* True if the error says that the sandbox is gone or paused. */
bool connect_error_is_absence(const GError *error);
