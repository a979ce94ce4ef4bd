/* Shared directories: volumes and mounted folders. A stored format, under the rules of messages.h.
 *
 * REQUEST_MOUNT opens a connection like any other request. After its REPLY_OK the roles swap: the
 * guest sends SHARE_ requests, and the file server answers each with one SHARE_REPLY, in order. The
 * guest need not wait for one reply before it sends the next request. Between replies the server
 * sends notices of what others have changed.
 *
 * The guest holds the state of a mount. It numbers the files that it knows (its *nodes*), and names
 * a file in full in each request. The server keeps only open files, locks and watches, which end
 * with the connection and which the guest asks for again on the next. */
#pragma once

#include "wire/frame.h"

/* The most data in one read or write. */
#define SHARE_DATA_MAX ((size_t)512 << 10)
#define SHARE_LIST_MAX 1024
#define SHARE_MOUNTS_MAX 32
/* As a uid or gid: the default user of whichever sandbox looks, or that user's group. */
#define SHARE_DEFAULT_OWNER 0x7ffffffeU
/* The end of a lock that reaches to the end of the file. */
#define SHARE_LOCK_END ((uint64_t)INT64_MAX)

enum {
    /* string path, string source, u32 MOUNT_ flags, string the default user, strings the paths of
     * all the sandbox's volumes -> OK. A mount of the same source at that path takes this
     * connection and goes on. For a volume, the agent first unmounts those that are not listed. */
    REQUEST_MOUNT = 0x400,
};

enum {
    MOUNT_READ_ONLY = 1 << 0,
    MOUNT_FOLDER = 1 << 1, /* a client serves it, which may go away for good */
};

/* Each request begins with a TARGET, the fields of a ShareTarget. STAT is the bytes of a ShareStat.
 * A name is one component of a path, and neither "." nor "..". */
enum {
    /* -> STAT. */
    SHARE_STAT = 0x410,
    /* string name -> STAT. */
    SHARE_LOOK_UP = 0x411,
    /* u64 position (0 at first), u32 most entries -> for each: string name, u64 the position after
     * it, STAT. None at the end. "." and ".." are among them, both with the directory's STAT. */
    SHARE_LIST = 0x412,
    /* -> string. */
    SHARE_READ_LINK = 0x413,
    /* string name, u32 each: st_mode, uid, gid; string a link's target, u64 the node under which a
     * regular file stays open, or 0 -> STAT of the directory, STAT. A taken name is EEXIST. */
    SHARE_MAKE = 0x414,
    /* string name, TARGET of the file -> STAT of the directory, STAT. */
    SHARE_LINK = 0x415,
    /* string name, u32 whether it is a directory -> STAT of the directory. */
    SHARE_REMOVE = 0x416,
    /* string name, TARGET of the new directory, string new name, u32 renameat2's flags -> STAT of
     * each directory. */
    SHARE_RENAME = 0x417,
    /* u32 SHARE_SET_ flags, STAT with the values -> STAT. */
    SHARE_SET = 0x418,
    /* u32 whether for writing -> STAT. From now on the node means this file, whatever becomes of
     * its name. */
    SHARE_OPEN = 0x419,
    /* -> nothing. Ends the node's open file with its locks, or its watch. */
    SHARE_CLOSE = 0x41a,
    /* u64 offset, u32 size -> rest. The file must be open, as for the next three. */
    SHARE_READ = 0x41b,
    /* u64 offset, u32 ShareWriteMode, rest -> STAT. */
    SHARE_WRITE = 0x41c,
    /* u32 fallocate's mode, u64 offset, u64 length -> STAT. */
    SHARE_ALLOCATE = 0x41d,
    /* u64 owner, u32 SHARE_LOCK_ flags, u32 F_RDLCK, F_WRLCK or F_UNLCK, u64 first byte, u64 last
     * -> for a test, those last three of the lock in the way. It never waits: a conflict is
     * EAGAIN. */
    SHARE_LOCK = 0x41e,
    /* -> nothing, once an open file or a directory is on the disk. */
    SHARE_SYNC = 0x41f,
    /* -> u64 bytes in all, u64 bytes free. */
    SHARE_SPACE = 0x420,

    /* u32 errno, u32 SHARE_REPLY_ flags; then the request's fields, if errno is 0. */
    SHARE_REPLY = 0x480,
    /* u64 the node of a watched directory, u32 ShareChange, string a name in it. */
    SHARE_CHANGED = 0x481,
    /* The server is ending and will not be back. */
    SHARE_FAREWELL = 0x482,
};

enum {
    /* The target is a directory whose changes bring notices, so the guest may cache what is in it.
     */
    SHARE_REPLY_WATCHED = 1 << 0,
    /* There is room for far more than the guest has under way, so it need not wait for writes. */
    SHARE_REPLY_ROOMY = 1 << 1,
};

typedef enum {
    SHARE_CHANGE_CONTENTS, /* or attributes; of the directory itself if the name is empty */
    SHARE_CHANGE_NAME,     /* it leads to another file now, or to none */
    SHARE_CHANGE_UNKNOWN,  /* notices were lost, so anything may have changed */
} ShareChange;

enum {
    SHARE_SET_MODE = 1 << 0,
    SHARE_SET_UID = 1 << 1,
    SHARE_SET_GID = 1 << 2,
    SHARE_SET_SIZE = 1 << 3,
    SHARE_SET_ACCESSED = 1 << 4, /* UTIME_NOW works in both times */
    SHARE_SET_MODIFIED = 1 << 5,
};

typedef enum {
    SHARE_WRITE_AT,
    SHARE_WRITE_APPEND,
    /* An append whose reply was lost: it is skipped if these bytes are at the offset already. */
    SHARE_WRITE_APPEND_AGAIN,
} ShareWriteMode;

enum {
    SHARE_LOCK_TEST = 1 << 0,
    SHARE_LOCK_FLOCK = 1 << 1, /* flock(2); the range is ignored */
    /* The lock guards memory that maps the file, which only one kernel can keep coherent. Until the
     * node is closed, nobody outside this mount can lock the file. EBUSY if someone has. */
    SHARE_LOCK_SOLE = 1 << 2,
};

/* Tells a file from all others in its share, also from one that later gets its inode number. */
typedef struct {
    uint64_t inode, birth;
} ShareIdentity;

typedef struct {
    int64_t seconds, nanoseconds;
} ShareTime;

typedef struct {
    ShareIdentity identity;
    uint64_t size, blocks; /* bytes, and units of 512 */
    ShareTime accessed, modified, changed;
    uint32_t mode, uid, gid, links;
} ShareStat;
_Static_assert(sizeof(ShareStat) == 96, "stored format");

typedef struct {
    uint64_t node;   /* 0 for none. If the node is open, that file is meant */
    uint64_t parent; /* the node of its directory, or 0 */
    /* If the path leads to another file, that is ESTALE. With an inode of 0, any will do. */
    ShareIdentity identity;
    /* From the root, which is ".". It must pass through no link. Empty if the file has none. */
    const char *path;
} ShareTarget;

void share_put_target(FrameWriter *writer, const ShareTarget *target);
ShareTarget share_get_target(Frame *frame);
void share_put_stat(FrameWriter *writer, const ShareStat *status);
ShareStat share_get_stat(Frame *frame);

static inline bool share_is_same_file(ShareIdentity one, ShareIdentity other)
{
    return one.inode == other.inode && one.birth == other.birth;
}

typedef struct {
    const char *path, *source;
    uint32_t flags;
    const char *user;
    const char *const *volume_paths;
} MountRequest;

/* Adds the fields of a REQUEST_MOUNT. */
void mount_request_put(FrameWriter *writer, const MountRequest *request);
