/* One mounted volume or folder: a FUSE filesystem whose files lie with a server on the host.
 *
 * All of its state is here, in the guest, so it comes along in a snapshot. A new connection to any
 * server of the same directory carries on where the last one ended; see uplink.h.
 *
 * Each mount has one thread, which alone touches this state. It answers the kernel from what it
 * knows if it can, and else asks the server and waits. A second thread tells the kernel what to
 * forget, since that takes locks which a waiting request may hold; see notifier.h.
 *
 * The kernel caches for long only what the server promises to send notices about, and then each
 * name that it has cached, present or absent, has a Name here. All else it caches for half a
 * second. Opening a file, locking it and starting a command each wait for the notices so far.
 *
 * A function here that can fail returns 0 or an errno, which goes to the kernel. */
#pragma once

#include "wire/share.h"

#include <linux/fuse.h>
#include <stdbool.h>
#include <sys/queue.h>
#include <sys/types.h>

typedef struct Mount Mount;
typedef struct Node Node;

typedef struct Name {
    const char *text;
    Node *directory;
    Node *node;      /* NULL if there is no such file */
    bool is_trusted; /* the kernel keeps it until it is told otherwise */
    LIST_ENTRY(Name) of_directory, of_node;
} Name;

/* An open file description. */
typedef struct Handle {
    bool writes;
    bool is_creator; /* the file was made by this open */
    bool is_lost;    /* a lock that guarded the file is gone, so reads and writes fail */
    int error;       /* of a write that was not waited for; it is reported once */
    LIST_ENTRY(Handle) of_node;
} Handle;

typedef struct Lock {
    uint64_t owner;
    const Handle *handle; /* through which it was taken */
    uint32_t flags, type; /* as in SHARE_LOCK */
    uint64_t first, last;
    LIST_ENTRY(Lock) of_node;
} Lock;

/* A file that the kernel knows. It lives until the kernel forgets it. */
struct Node {
    uint64_t id; /* never used again */
    uint64_t lookups;
    ShareStat status;
    bool is_current;      /* no notice has come since `status` */
    bool is_invalidated;  /* the kernel has been told to forget it, and has not asked since */
    bool has_stale_pages; /* the next open must drop the kernel's cache of it */
    bool is_removed;      /* by this guest, from its last name */
    LIST_HEAD(, Name) names;
    LIST_ENTRY(Node) of_mount;

    bool is_watched;  /* a directory that the server sends notices about */
    bool is_complete; /* a directory whose files are all among `children` */
    LIST_HEAD(, Name) children;
    void *children_by_text;

    LIST_HEAD(, Handle) handles;
    LIST_HEAD(, Lock) locks;
    bool is_open_there; /* on the server, by this connection */
    bool has_lost_locks;
    unsigned deferred_count; /* changes to it that have not been answered */
    int local_fd;            /* its copy in the guest, or -1; see orphans.h */
};

typedef struct {
    uint64_t last_id;
    LIST_HEAD(, Node) all;
    void *by_id, *by_identity;
    size_t absent_count; /* of Names without a node */
} Nodes;

typedef struct Uplink Uplink;
typedef struct Notifier Notifier;
typedef struct Mailbox Mailbox;

/* A process that waits for a lock. */
typedef struct Waiter {
    uint64_t unique, node;
    struct fuse_lk_in request;
    TAILQ_ENTRY(Waiter) of_mount;
} Waiter;

struct Mount {
    uint32_t flags; /* MOUNT_ */
    uid_t uid;      /* the default user */
    gid_t gid;
    int device;  /* /dev/fuse */
    int root_fd; /* O_PATH */
    bool reads_far_ahead;
    bool has_missed_notices;
    Nodes nodes;
    TAILQ_HEAD(, Waiter) waiters;
    Uplink *uplink;
    Notifier *notifier;
    Mailbox *mailbox;
};

/* A request from the kernel. */
typedef struct {
    Mount *mount;
    const struct fuse_in_header *header;
    Node *node;
    const void *body;
} Call;

/* Returns an errno for the kernel, 0 for an empty reply, or REPLIED. */
typedef int (*CallHandler)(const Call *call);
#define REPLIED (-1)
