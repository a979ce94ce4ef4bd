/* A file that is being written. Nobody sees it until it is whole, and then it takes the place of
 * the old one in one step. Failures leave their cause in errno. */
#pragma once

#include "agent/files/unsynced.h"

#include <sys/stat.h>

/* For a moment a draft has one of these names, by which a watcher tells what the rename means. */
#define DRAFT_PREFIX ".space-draft-"
#define DRAFT_PREFIX_OF_NEW DRAFT_PREFIX "new-"

typedef struct {
    int fd;
    int directory;    /* borrowed */
    const char *name; /* borrowed */
    const FileRequest *request;
    enum {
        DRAFT_CREATES,
        DRAFT_REPLACES,
        DRAFT_APPENDS,
        DRAFT_IN_PLACE, /* a rename cannot replace it: it is in /proc, say, or is a mount */
    } way;
    bool needs_root; /* for the rename: the user may be allowed the file, but not its directory */
    bool is_exclusive;
    struct stat old;
    off_t written;
    char temporary_name[48];
} Draft;

/* Undoes a draft that has not been committed. */
void draft_done(Draft *draft);
#define auto_draft __attribute__((cleanup(draft_done)))

typedef enum {
    DRAFT_WRITE, /* as a program would: the file keeps its owner, permissions and attributes */
    DRAFT_APPEND,
    DRAFT_CREATE,  /* EEXIST if anything has the name, now or at the commit */
    DRAFT_EXTRACT, /* as tar would: whatever has the name gives way, even a link */
} DraftUse;

/* Fill in `directory`, `name` and `request` first, with `fd` -1. */
bool draft_open(Draft *draft, DraftUse use);
bool draft_write(Draft *draft, const void *data, size_t size);
/* It is durable once `unsynced` has been flushed. */
bool draft_commit(Draft *draft, Unsynced *unsynced);
