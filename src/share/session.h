/* What the parts of the file server share: one connection's state, and the request in hand.
 * A function here that can fail returns 0 or an errno, which goes to the guest. */
#pragma once

#include "base/clock.h"
#include "share/options.h"
#include "wire/share.h"

#include <glib.h>
#include <sys/stat.h>

typedef struct {
    uint64_t node;
    ShareIdentity identity;
    int fd;
    bool is_writable;
    GTree *lock_owners; /* of LockOwner; NULL until the first lock */
    int sole_fd;        /* holds SHARE_LOCK_SOLE's claim, or is -1 */
} OpenFile;

typedef struct Watches Watches;

typedef struct {
    ShareOptions options;
    dev_t root_device;
    GTree *open_files; /* by node */
    size_t descriptor_count;
    Watches *watches;
    bool is_roomy; /* as of the last change */
    void *buffer;  /* of SHARE_DATA_MAX bytes */
} Session;

/* A ShareTarget that has been found. */
typedef struct {
    ShareTarget asked;
    int fd;         /* good for the *at() calls and fd_path; not always for reading */
    OpenFile *open; /* NULL unless the node is open; then `fd` is its */
    ShareStat status;
} Target;

typedef struct {
    Session *session;
    Frame *fields; /* after the target. Read them all, and return EPROTO if it `is_bad` */
    Target target;
    FrameWriter *reply;
} Request;

typedef int (*RequestHandler)(Request *request);

/* For a GTree whose keys point at a uint64_t. */
int compare_numbers(const void *one, const void *other, void *unused);

int target_find(Session *session, ShareTarget asked, Target *ret);
void target_done(Target *target);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Target, target_done)
/* The last component of its path. */
const char *target_name(const Target *target);

/* Reads a name from the request, which is bad if it is more or less than one component. */
const char *request_get_name(Request *request);
/* Of `name` in the directory `fd`, or with "" of `fd` itself. Follows no link. */
int session_stat(const Session *session, int fd, const char *name, ShareStat *ret);
/* Adds that to the reply. */
int request_put_stat(Request *request, int fd, const char *name);
/* The permission bits of `mode` that a guest may set. */
mode_t session_permissions(const Session *session, uint32_t mode);
/* As ledger_charge. A folder has no limit of its own. */
int session_charge(const Session *session, int64_t size);

/* A path that leads to the very file of `fd`, for the calls that take no O_PATH descriptor. */
typedef struct {
    char text[32];
} FdPath;
FdPath fd_path(int fd);
/* Opens that file anew. -1 with errno on failure. */
int fd_reopen(int fd, int flags);
