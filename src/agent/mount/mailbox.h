/* How the rest of the agent reaches a mount's thread. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

/* These guard every mailbox, and tell of each change that a mount's threads make to one. */
extern pthread_mutex_t mailbox_lock;
extern pthread_cond_t mailbox_changed;

typedef struct Mailbox {
    const char *path, *source;
    uint32_t flags; /* MOUNT_ */
    int doorbell;   /* an eventfd, rung after a change to the next five */

    int connection; /* a new one to the server, or -1 */
    bool is_clone;  /* the guest has become another sandbox since the last connection */
    bool should_hold;
    bool should_end;
    uint64_t catch_ups_asked;

    bool is_connected;
    bool is_held;
    uint64_t catch_ups_done;
    LIST_ENTRY(Mailbox) of_all;
} Mailbox;

/* Holds the lock until the end of the scope, and then wakes whoever waits for a change. */
#define SCOPE_MAILBOX_LOCK                                                                         \
    __attribute__((cleanup(mailbox_unlock), unused)) int mailbox_locked =                          \
        pthread_mutex_lock(&mailbox_lock)
void mailbox_unlock(const int *unused);
