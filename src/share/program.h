/* How the worker runs `space-share`, the jailed server of one connection to a volume. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    SHARE_FD_CONNECTION = 3,
    SHARE_FD_WORKER, /* a socket */
    SHARE_FD_ROOT,   /* a mount of its own, so that nothing lies above it */
    SHARE_FD_LEDGER,
};

/* The worker sends this. The server answers with an int32_t, 0 or an errno, once it is serving. */
typedef struct {
    int64_t limit, reserve; /* as in a Ledger */
    uint32_t uid;           /* to run as */
    bool is_read_only;
    bool is_whole; /* its root is the volume's */
    /* A REQUEST_MOUNT has been sent. The server reads the reply, so that the worker need not. */
    bool awaits_guest;
} ShareOrders;
