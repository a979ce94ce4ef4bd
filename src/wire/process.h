/* The parts of the frames about processes. */
#pragma once

#include "wire/frame.h"

#define PROCESS_ID_MAX 128
#define PROCESS_ARGUMENTS_MAX 65536
#define PROCESS_VARIABLES_MAX 16384
#define PROCESS_STRING_MAX 131071 /* Linux's limit on one argument, or NAME=value */
#define PROCESS_RUNNING_MAX 128
#define PROCESS_RECORDS_MAX 1024
#define PROCESS_READERS_MAX 16
#define PROCESS_OUTPUT_MAX ((size_t)4 << 20)
#define PROCESS_MEMORY_MAX ((size_t)64 << 20) /* for the output and the records of all */

enum {
    SPAWN_STDIN = 1 << 0,    /* input is a pipe, not /dev/null */
    SPAWN_TERMINAL = 1 << 1, /* input and output are a terminal */
    SPAWN_DETACHED = 1 << 2,
    SPAWN_SERVICE = 1 << 3, /* its running does not count as activity */
    SPAWN_KNOWN_FLAGS = (1 << 4) - 1,
};

enum {
    ATTACH_NO_FOLLOW = 1 << 0, /* if it still runs, end with OK after the output so far */
    ATTACH_KNOWN_FLAGS = (1 << 1) - 1,
};
/* As an offset: wherever the output ends now. */
#define OFFSET_LATEST UINT64_MAX

typedef enum {
    SIGNAL_LEADER,
    SIGNAL_GROUP,
    SIGNAL_TREE, /* SIGKILL for all that it ever started, even after its own end */
} SignalScope;

typedef enum {
    OUTPUT_STDOUT = 1, /* a terminal's too */
    OUTPUT_STDERR = 2,
} OutputChannel;

typedef struct {
    const char *id;
    uint32_t flags;
    uint64_t timeout_ms; /* 0 for none */
    uint32_t columns, rows;
    const char *user; /* as user_find takes it */
    const char *cwd;  /* "" for the user's home */
    const char *tag;
    const char **arguments;
    const char **variables; /* NAME=value */
} SpawnSpec;

void spawn_spec_put(FrameWriter *writer, const SpawnSpec *spec);
/* The strings point into the frame. Call spawn_spec_done even if that turns out bad. */
SpawnSpec spawn_spec_get(Frame *frame);
void spawn_spec_done(SpawnSpec *spec);
/* Whether it has no more strings than every agent takes. */
bool spawn_spec_is_short(const SpawnSpec *spec);

enum {
    CONTEXT_BUILD = 1 << 0, /* the guest's disk becomes an image */
};

/* What a command's agent learns about its sandbox. */
typedef struct {
    uint32_t flags;
    uint32_t inherited_count; /* so many of the spec's variables, the first, are the sandbox's */
    const char **shadowed;    /* the sandbox's others, which the command overrides */
} SpawnContext;

void spawn_context_put(FrameWriter *writer, const SpawnContext *context);
/* As spawn_spec_get. All is 0 and NULL if the frame has ended. */
SpawnContext spawn_context_get(Frame *frame, const SpawnSpec *spec);
void spawn_context_done(SpawnContext *context);

/* By id, or if that is NULL or empty, the latest process with this pid. */
typedef struct {
    const char *id;
    uint32_t pid;
} ProcessSelector;

void process_selector_put(FrameWriter *writer, ProcessSelector selector);
ProcessSelector process_selector_get(Frame *frame);

typedef enum {
    ENDING_NONE, /* it still runs */
    ENDING_EXITED,
    ENDING_SIGNALED,
    ENDING_TIMED_OUT,
} ProcessEnding;

typedef struct {
    ProcessEnding ending;
    int code;            /* its own, 128 + the signal, or 124 for a timeout */
    int signal;          /* or 0 */
    bool was_oom_killed; /* it failed, and the kernel had killed it or a descendant for memory */
    int64_t ended_at;    /* microseconds of real time */
} ProcessExit;

void process_exit_put(FrameWriter *writer, const ProcessExit *exit);
/* Values that are out of range make the frame bad. */
ProcessExit process_exit_get(Frame *frame);
/* A time in microseconds, held to what a date can show. */
int64_t process_time_get(Frame *frame);
