/* The one RPC. A message is a 32-bit little-endian length and that much JSON. The caller sends
 * {"method", "params"}; the server sends any number of {"event"}, then {"result"} or {"error"}.
 * A result may carry a descriptor. A connection serves one call after another. */
#pragma once

#include "base/json.h"
#include "base/stream.h"

#define RPC_MESSAGE_MAX ((size_t)16 << 20)

/* Return false to give up the call. */
typedef bool (*RpcEventFunc)(json_t *event, void *data);

typedef struct {
    const char *method;
    json_t *params; /* borrowed; may be NULL */
    Deadline deadline;
    RpcEventFunc on_event; /* may be NULL */
    void *event_data;
    int *ret_fd; /* may be NULL; gets the result's descriptor, or -1 */
    /* Through a worker's link no descriptor comes: the connection itself then leads to it. */
    bool is_relayed;
} RpcRequest;

/* Returns the result, or NULL with the server's error. When the server cannot be reached or goes
 * away in mid-call, that is ERROR_UNAVAILABLE with reason=rpc_broken: the call may have run. */
json_t *rpc_call(Stream *connection, const RpcRequest *request, GError **error);
/* The same, over a new connection to a Unix socket. */
json_t *rpc_call_unix(const char *path, const RpcRequest *request, GError **error);
bool rpc_error_is_broken(const GError *error);

typedef struct {
    void *context; /* the server's */
    json_t *params;
    Stream *connection; /* for rpc_emit, and for bytes that follow an event */
    int result_fd;      /* a handler may put a descriptor here, and so gives it away */
} RpcCall;

typedef struct {
    const char *name; /* NULL ends a table */
    json_t *(*handle)(RpcCall *call, GError **error);
} RpcMethod;

/* Sends an event, which it takes. Fails once the caller is gone. */
bool rpc_emit(RpcCall *call, json_t *event, GError **error);
typedef struct {
    size_t size;
    Deadline deadline;
} RpcLimit;
/* Answers one call, which must come within `limit`. False once the connection is of no use. */
bool rpc_serve_call(Stream *connection, const RpcMethod *const *tables, void *context,
                    RpcLimit limit);
/* Answers calls from the NULL-terminated `tables` until the peer leaves. */
void rpc_serve_connection(Stream *connection, const RpcMethod *const *tables, void *context);
/* The same on a thread for each connection, until `listener` is shut down. */
void rpc_serve(int listener, const RpcMethod *const *tables, void *context);
