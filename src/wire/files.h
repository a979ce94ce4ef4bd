/* The file requests, under the rules of messages.h. Each begins with two strings: the user to act
 * as, and a path as user_path takes it; then u32 whether permissions are overridden.
 * Times are microseconds since the epoch. */
#pragma once

#include "wire/frame.h"

/* A frame of this much data exactly fills the receiver's buffer, so no byte is moved twice. */
#define FILE_CHUNK_SIZE (((size_t)256 << 10) - FRAME_HEADER_SIZE)
#define FILE_SIZE_UNKNOWN UINT64_MAX
/* A file's metadata is its extended attributes with this prefix. */
#define FILE_METADATA_PREFIX "user.e2b."
#define FILE_METADATA_MAX 128
#define CHANGE_PATTERNS_MAX 256
#define CHANGED_FILES_MAX 10000
#define KEPT_WATCHES_MAX 64

enum {
    /* -> ENTRY. */
    REQUEST_STAT = 0x300,
    /* u32 depth, optionally string a path to go on after -> any ENTRY, depth first and by name,
     * then OK. An old agent starts from the beginning. */
    REQUEST_LIST = 0x301,
    /* u64 offset (from the end if negative), u64 most bytes, u32 whether the version is wanted ->
     * ENTRY; OK: u64 offset, u64 bytes to come or FILE_SIZE_UNKNOWN, string the version, which
     * differs after any change, or empty; any DATA; END. The first agents know no versions. */
    REQUEST_READ = 0x302,
    /* u32 FILE_ flags; then any PUT, and END -> OK: string the path of the last one. */
    REQUEST_WRITE = 0x303,
    /* u32 FILE_ flags -> ENTRY; OK: u32 whether it is new. */
    REQUEST_MKDIR = 0x304,
    /* u32 FILE_ flags -> an empty DATA now and then, as a sign of life; OK. */
    REQUEST_REMOVE = 0x305,
    /* string new path, u32 FILE_ flags -> ENTRY. */
    REQUEST_RENAME = 0x306,
    /* u32 FILE_ flags -> for each file an ENTRY and its size in DATA; END. A directory's path is
     * given as ".", and what is in it as "./name". */
    REQUEST_READ_TREE = 0x307,
    /* u32 FILE_ flags -> OK; any CHANGE; END once the directory is gone. */
    REQUEST_WATCH = 0x308,
    /* u32 enabled; strings each: roots, includes, excludes -> OK: u64 since when, or 0. */
    REQUEST_TRACK = 0x309,
    /* u64 after when, or if negative, for how long back -> any CHANGED, oldest first; OK: u64 each:
     * tracked since (0 if not), complete since, cursor; u32 whether some were lost. */
    REQUEST_CHANGES = 0x30a,
    /* u32 FILE_ flags, u64 id, u32 KeptAction -> any CHANGE; OK. A watch that the guest keeps. */
    REQUEST_KEPT_WATCH = 0x30b,
    /* As WRITE with FILE_EXCLUSIVE. It has a number of its own, which an old agent refuses. */
    REQUEST_WRITE_NEW = 0x30c,

    /* u32 st_mode, u32 PUT_ flags, u64 time, string path, string link target, strings metadata as
     * keys and values in turn. A regular file goes on with any DATA, and END. */
    FRAME_PUT = 0x340,

    /* u32 each: st_mode, that of a link's end (0 if none), uid, gid; u64 each: size, links, time;
     * string each: path, link target, a link's end, owner, group; strings metadata. */
    REPLY_ENTRY = 0x380,
    /* u32 ChangeKind, string path, string the same from the watched directory, u32 whether the
     * fields of an ENTRY follow. */
    REPLY_CHANGE = 0x381,
    /* u32 a bit for each ChangeKind, u64 time, string path, string root. */
    REPLY_CHANGED = 0x382,
};

enum {
    FILE_PARENTS = 1 << 0,   /* make the directories that are missing */
    FILE_RECURSIVE = 1 << 1, /* remove, watch */
    FILE_FOLLOW = 1 << 2,    /* read a tree: if the path is a link, take what it leads to */
    FILE_ENTRIES = 1 << 3,   /* watch: describe the file with each change */
    FILE_TREE = 1 << 4,      /* write: the path is a directory, which all entries stay inside */
    FILE_OWNERS = 1 << 5,    /* watch: tell that an upload gave a new file its owner, as E2B does */
    FILE_EXCLUSIVE = 1 << 6, /* write, with no tree: a name that is taken is EEXIST */
};

enum {
    PUT_APPEND = 1 << 0,
    PUT_MODE = 1 << 1, /* without it a file keeps its permissions, and a new one has 0644 */
    PUT_TIME = 1 << 2,
    PUT_HARD_LINK = 1 << 3, /* the link target is an earlier entry of the tree */
};

typedef enum {
    CHANGE_CREATED, /* or moved here */
    CHANGE_MODIFIED,
    CHANGE_REMOVED,
    CHANGE_RENAMED, /* moved away from this path */
    CHANGE_CHMOD,   /* or other attributes */
    CHANGE_LOST,    /* the kernel's queue ran over; the path is the watched directory */
    CHANGE_KIND_COUNT,
} ChangeKind;

typedef enum {
    KEPT_OPEN,
    KEPT_COLLECT, /* some of the changes since the last time */
    KEPT_CLOSE,
} KeptAction;

/* Whether a listing has `path` after `other`. */
bool listing_is_after(const char *path, const char *other);
