/* One request to a sandbox's agent; wire/messages.h lists them.
 *
 *     g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_ACCESS, error);
 *     frame_put_u32(agent_begin(call, REQUEST_THING), 7);
 *     agent_expect(call, REPLY_OK, &reply, error);
 *     ...read its fields...
 *     agent_check(&reply, error);
 *
 * The guest may have replaced its agent, so trust nothing in a frame: not a size, a count, or that
 * text is UTF-8. A REPLY_ERROR becomes a GError with the detail errno=<name, such as ENOENT>; the
 * end of the sandbox becomes the error of guest_explain. */
#pragma once

#include "control/guest/guest.h"
#include "wire/frame.h"
#include "wire/messages.h"

#include <poll.h>

#define AGENT_REPLY_TIMEOUT SECONDS(60)
#define AGENT_WATCH_MAX 3

typedef struct AgentCall AgentCall;

AgentCall *agent_open(const char *sandbox_id, GuestUse use, GError **error);
/* Also gives the request up. */
void agent_close(AgentCall *call);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AgentCall, agent_close)

/* As guest_epoch. */
int64_t agent_epoch(const AgentCall *call);

/* Starts a frame, and returns the writer for its fields. */
FrameWriter *agent_begin(AgentCall *call, uint32_t type);

/* For a reply of many frames that is gathered before the client hears of it: they all share one
 * AGENT_REPLY_TIMEOUT from now, so that a trickle cannot hold the thread for days. */
void agent_limit_reply(AgentCall *call);

/* The next frame, which is good until the one after it is asked for. */
bool agent_receive(AgentCall *call, Frame *ret, Deadline deadline, GError **error);
/* The same within AGENT_REPLY_TIMEOUT, and it must have this type. */
bool agent_expect(AgentCall *call, uint32_t type, Frame *ret, GError **error);

/* What else may end a wait: a client's socket with POLLRDHUP, say. Entries without `events` are
 * unused; the others get their `revents`. */
typedef struct {
    Deadline deadline;
    struct pollfd watched[AGENT_WATCH_MAX];
} AgentWait;

typedef enum {
    AGENT_FAILED,
    AGENT_FRAME,
    AGENT_QUIET,       /* the deadline has passed */
    AGENT_INTERRUPTED, /* something that is watched has happened */
} AgentOutcome;

/* As agent_receive, for streams. It may be called again after any outcome but a failure. */
AgentOutcome agent_await(AgentCall *call, Frame *ret, AgentWait *wait, GError **error);

/* Call it after reading a frame's fields: ERROR_PROTOCOL if they were not all there. */
bool agent_check(const Frame *frame, GError **error);
ErrorCode agent_code_for_errno(uint32_t number);
/* That error, for a frame that makes no sense. Returns false. */
bool agent_fail_protocol(GError **error);

/* For a request whose REPLY_OK ends the frames: expects that, and gives the connection away. */
Guest *agent_take_connection(AgentCall *call, GError **error);
/* Its guest_stream is a TCP connection to that port of the guest. If nothing listens there, this
 * fails with ERROR_UNAVAILABLE and errno=ECONNREFUSED. */
Guest *agent_dial_port(const char *sandbox_id, uint16_t port, GError **error);
/* The same, and it tells whether the guest needs command_send_variables. */
Guest *agent_dial_service(const char *sandbox_id, uint16_t port, bool *ret_lacks_variables,
                          GError **error);

/* As the guest tells them. None is negative. */
typedef struct {
    int64_t cpu_count;
    int64_t cpu_busy_ms, cpu_idle_ms; /* since it booted, of all CPUs together */
    int64_t memory_total, memory_available, memory_cached;
    int64_t disk_total, disk_used;
} GuestMetrics;

/* This is no activity, and wakes nothing. */
bool agent_metrics(const char *sandbox_id, GuestMetrics *ret, GError **error);
