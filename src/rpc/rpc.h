/* The one RPC. The caller sends {method, params}, and the server answers {result} or {error}. A
 * result may carry a descriptor. Requests, handlers and answers are the same on both transports:
 *
 *   stream   One call after another. A message is a 32-bit little-endian length and that much JSON.
 *            Any number of {event} may come before the answer, and raw bytes after an event.
 *   channel  Calls in both directions, many at a time, over one SOCK_SEQPACKET socket. A message is
 *            a packet with an `id`, and a call may carry descriptors. It joins the dialer to the
 *            worker and to each gateway, which cannot open connections of its own.
 *
 * Workers and gateways keep running through an upgrade, so neither format may change. */
#pragma once

#include "base/json.h"
#include "base/stream.h"

#define RPC_MESSAGE_MAX ((size_t)16 << 20)
#define RPC_MAX_FDS 2
#define CHANNEL_MAX_PACKET_SIZE ((size_t)160 << 10)

/* Return false to give up the call. */
typedef bool (*RpcEventFunc)(json_t *event, void *data);

typedef struct {
    const char *method;
    json_t *params; /* borrowed; may be NULL */
    Deadline deadline;
    RpcEventFunc on_event; /* may be NULL; only on a stream */
    void *event_data;
    int *ret_fd; /* may be NULL; gets the result's descriptor, or -1 */
    /* Through a worker's link no descriptor comes: the connection itself then leads to it. */
    bool is_relayed;
    const int *fds; /* borrowed; only on a channel */
    size_t fd_count;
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
    Stream *connection; /* for rpc_emit, and for bytes that follow an event; NULL on a channel */
    int result_fd;      /* a handler may put a descriptor here, and so gives it away */
    int *fds;           /* RPC_MAX_FDS, -1 where none came; a handler may steal them */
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
typedef struct {
    const RpcMethod *const *tables;
    void *context;
} RpcServer;
/* From now on does the same for each connection to `listener`. `server` must last for ever. */
bool rpc_serve(int listener, const RpcServer *server, GError **error);

typedef struct Channel Channel;

typedef struct {
    const RpcMethod *methods; /* may be NULL; each call runs on a thread of its own */
    void *context;
    /* May be NULL. Runs once, when the channel has ended and its last handler has returned. */
    void (*on_end)(void *context);
    size_t max_packet_size; /* a larger one from the peer ends the channel */
} ChannelService;

/* Takes `fd`. The channel runs until either side closes it, whoever holds references. */
Channel *channel_start(int fd, const ChannelService *service, GError **error);
void channel_close(Channel *channel);
Channel *channel_ref(Channel *channel);
void channel_unref(Channel *channel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Channel, channel_unref)

/* Returns the result, or NULL with the peer's error. An ended channel is ERROR_UNAVAILABLE. */
json_t *channel_call(Channel *channel, const RpcRequest *request, GError **error);
