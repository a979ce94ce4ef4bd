/* A sandbox's processes, whichever front end started them. The guest keeps all that is known of
 * them, so they go with it through suspends, forks and rollbacks. One that it does not know, or
 * that has ended where a running one is needed, is ERROR_NOT_FOUND. */
#pragma once

#include "control/guest/agent.h"
#include "wire/process.h"

#define PROCESS_SIGNAL_MAX 64

/* Offsets and chunk numbers stay below this. */
#define PROCESS_OFFSET_MAX (UINT64_C(1) << 52)

/* While it is open and unread, the process is slowed. Closing it ends nothing. */
typedef struct {
    char *id; /* valid UTF-8 */
    uint32_t pid;
    bool has_stdin, has_terminal;
    uint64_t offset; /* of the next byte; at first, the oldest kept if that asked for is not */
    AgentCall *call;
    bool may_catch_up;
} ProcessStream;

/* `offset` may be OFFSET_LATEST; `flags` are ATTACH_ ones. */
ProcessStream *process_attach(const char *sandbox_id, ProcessSelector selector, uint64_t offset,
                              uint32_t flags, GError **error);
/* Takes a call whose request is answered with REPLY_STARTED. */
ProcessStream *process_stream_new(AgentCall *call, GError **error);
void process_stream_free(ProcessStream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProcessStream, process_stream_free)

typedef struct {
    enum {
        PROCESS_OUTPUT,
        PROCESS_EXITED,      /* the last event */
        PROCESS_CAUGHT_UP,   /* the last with ATTACH_NO_FOLLOW, if it still runs */
        PROCESS_QUIET,       /* the wait's deadline has passed */
        PROCESS_INTERRUPTED, /* by something that the wait watches */
    } type;
    OutputChannel channel;
    uint64_t chunk_number;
    const void *bytes; /* good until the next event */
    size_t size;
    ProcessExit exit;
} ProcessEvent;

bool process_next(ProcessStream *stream, AgentWait *wait, ProcessEvent *ret, GError **error);

/* A way into a process's stdin or terminal; free it with agent_close. */
AgentCall *process_open_input(const char *sandbox_id, ProcessSelector selector, GError **error);
/* Both return once the process can read it, which takes as long as its input is full. An end of
 * the wait is ERROR_TIMEOUT or ERROR_CLOSED; an input that is closed, ERROR_CONFLICT. */
bool process_write_input(AgentCall *input, const void *bytes, size_t size, AgentWait *wait,
                         GError **error);
bool process_end_input(AgentCall *input, AgentWait *wait, GError **error);

/* The process's group gets SIGHUP when this is closed, or is cut by a restore or our own end. */
AgentCall *process_tether(const char *sandbox_id, ProcessSelector selector, GError **error);

/* `scope` is SIGNAL_LEADER or SIGNAL_GROUP. */
bool process_signal(const char *sandbox_id, ProcessSelector selector, int signal, SignalScope scope,
                    GError **error);
/* Ends all that it ever started, even after its own end. */
bool process_kill(const char *sandbox_id, ProcessSelector selector, GError **error);
bool process_check_size(int64_t columns, int64_t rows, GError **error);
bool process_resize(const char *sandbox_id, ProcessSelector selector, int64_t columns, int64_t rows,
                    GError **error);

/* The guest's word, as valid UTF-8. */
typedef struct {
    char *id;
    uint32_t pid;
    json_t *arguments;      /* an array of strings */
    json_t *variables;      /* an array of NAME=value, the sandbox's among them */
    char *user, *cwd, *tag; /* or NULL */
    bool has_stdin, has_terminal;
    int64_t started_at;
    ProcessExit exit;
} ProcessInfo;

void process_info_free(ProcessInfo *info);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProcessInfo, process_info_free)
ProcessInfo *process_get(const char *sandbox_id, ProcessSelector selector, GError **error);
/* Of ProcessInfo, oldest first. */
GPtrArray *process_list(const char *sandbox_id, bool with_ended, GError **error);

/* Now if a command runs; else when the last one ended, or 0. This is no activity itself. */
bool process_last_activity(const char *sandbox_id, int64_t *ret_time, GError **error);
