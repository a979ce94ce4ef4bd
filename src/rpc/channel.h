/* Calls in both directions, many at a time, over one SOCK_SEQPACKET socket. It joins the dialer to
 * the worker and to each gateway, which cannot open connections of its own.
 *
 * A packet is {id, method, params}, {id, result} or {id, error}, and may carry descriptors. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

#define CHANNEL_MAX_FDS 2
#define CHANNEL_MAX_PACKET_SIZE ((size_t)160 << 10)

typedef struct Channel Channel;

typedef struct {
    void *context;
    json_t *params;
    int fds[CHANNEL_MAX_FDS]; /* -1 where none came; a handler may steal them */
    int result_fd;            /* a handler may put a descriptor here, and so gives it away */
} ChannelCall;

/* Each call runs on a thread of its own. */
typedef struct {
    const char *name; /* NULL ends a table */
    json_t *(*handle)(ChannelCall *call, GError **error);
} ChannelMethod;

typedef struct {
    const ChannelMethod *methods; /* may be NULL */
    void *context;
    /* May be NULL. Runs once, when the channel has ended and its last handler has returned. */
    void (*on_end)(void *context);
    size_t max_packet_size; /* a larger one from the peer ends the channel */
} ChannelService;

typedef struct {
    const char *method;
    json_t *params; /* borrowed; may be NULL */
    Deadline deadline;
    const int *fds; /* borrowed */
    size_t fd_count;
    int *ret_fd; /* may be NULL; gets the result's descriptor, or -1 */
} ChannelRequest;

/* Takes `fd`. The channel runs until either side closes it, whoever holds references. */
Channel *channel_start(int fd, const ChannelService *service, GError **error);
void channel_close(Channel *channel);
Channel *channel_ref(Channel *channel);
void channel_unref(Channel *channel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Channel, channel_unref)

/* Returns the result, or NULL with the peer's error. An ended channel is ERROR_UNAVAILABLE. */
json_t *channel_call(Channel *channel, const ChannelRequest *request, GError **error);
