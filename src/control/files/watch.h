/* Changes to a guest's files: as a live stream, and as a record that the guest keeps. */
#pragma once

#include "control/files/files.h"

/* FILE_RECURSIVE, FILE_ENTRIES and FILE_OWNERS. Returns once the directory is being watched. It
 * keeps the sandbox in use, and ends with its VMM. */
AgentCall *files_watch(const FilePlace *place, unsigned flags, GError **error);

/* A watch that the guest keeps under `id`, through suspends too, with the same place and flags each
 * time. Read the call with files_watch_next until WATCH_ENDED. An unknown one is ERROR_NOT_FOUND.
 */
AgentCall *files_kept_watch(const FilePlace *place, unsigned flags, uint64_t id, KeptAction action,
                            GError **error);

typedef struct {
    enum {
        WATCH_IDLE, /* the wait has ended: see its deadline and revents */
        WATCH_CHANGE,
        WATCH_ENDED, /* the directory has gone, or a kept watch has no more for now */
    } type;
    ChangeKind kind;
    const char *path, *name; /* absolute, and from the watched directory; good until the next */
    FileInfo *info;          /* with FILE_ENTRIES, if the file is still there */
} WatchEvent;

void watch_event_done(WatchEvent *event);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(WatchEvent, watch_event_done)

/* `g_auto(WatchEvent) event = {0}` for each call. */
bool files_watch_next(AgentCall *watch, AgentWait *wait, WatchEvent *ret, GError **error);

typedef struct {
    bool is_enabled;
    /* Each may be NULL. No roots stands for the user's home; no includes, for every file. */
    const char *const *roots, *const *includes, *const *excludes;
} Tracking;

/* The place's path is not used. The same settings again keep the record. *ret_since is 0 if off. */
bool files_track(const FilePlace *place, const Tracking *tracking, int64_t *ret_since,
                 GError **error);

typedef struct {
    char *path, *root;
    unsigned kinds; /* a bit for each ChangeKind */
    int64_t changed_at;
} ChangedFile;

typedef struct {
    GPtrArray *files;                      /* of ChangedFile, oldest first */
    int64_t tracked_since, complete_since; /* 0 if tracking is off */
    int64_t cursor;                        /* as `after`, gives what changes from now on */
    bool is_incomplete;
} Changes;

void changes_free(Changes *changes);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Changes, changes_free)

/* What has changed after that time. A negative one counts back from now. */
Changes *files_changes(const FilePlace *place, int64_t after, GError **error);
