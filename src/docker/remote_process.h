/* One run of a process in a sandbox, followed through suspends and restarts of
 * the server. One thread follows it, and any may write to it. */
#pragma once

#include "client/client.h"

/* As Docker's frames number them. */
typedef enum {
    CHANNEL_STDOUT = 1,
    CHANNEL_STDERR = 2,
} Channel;

/* It belongs to the thread that follows. */
typedef struct {
    const char *sandbox_id;
    const char *process_id;                    /* of one that runs; or else */
    const json_t *command;                     /* the body that creates it */
    void (*on_start)(int64_t pid, void *data); /* may be NULL */
    void (*on_output)(Channel channel, const void *bytes, size_t size, void *data);
    void *data;
    bool is_interactive;   /* it has input, or a terminal */
    bool is_patient;       /* no outage is too long, and input that is lost is only mentioned */
    bool stops_at_present; /* it ends after the output so far */

    int64_t position; /* the id of the last event; 0 for the start */
    bool has_started, has_exited, is_oom_killed;
    int64_t exit_code;
} Following;

typedef struct RemoteProcess RemoteProcess;

RemoteProcess *remote_process_new(void);
RemoteProcess *remote_process_ref(RemoteProcess *process);
void remote_process_unref(RemoteProcess *process);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RemoteProcess, remote_process_unref)

/* Returns once it has exited, or cannot be followed any more. Call it once. */
bool remote_process_follow(RemoteProcess *process, Client *client, Following *following,
                           GError **error);

#define REMOTE_INPUT_SIZE_MAX 24576
/* Waits while the process does not read. Once it has ended, the bytes are discarded. */
void remote_process_write(RemoteProcess *process, const void *bytes, size_t size);
/* These two do not wait for a connection; they are sent once there is one. */
void remote_process_close_input(RemoteProcess *process);
void remote_process_resize(RemoteProcess *process, int64_t columns, int64_t rows);

/* Rewrites the reason why a program could not start in the words of Docker's runtime, from which
 * clients derive exit codes. Returns that code: 127 if something is missing, and else 126. */
int remote_process_explain(GError **error);
/* The same for a `cause` whose errno is EUSERS. Returns false. */
bool remote_process_fail_user(const GError *cause, const char *user, GError **error);
