/* What a request does: whether it reads, writes or pushes. All that is not known to read may
 * write. */
#pragma once

#include "model/network/git.h"
#include "model/network/path.h"
#include "model/network/request.h"

/* A read carries at most this much out in its head. */
#define READ_MAX_TARGET_SIZE 8192
#define READ_MAX_HEADERS_SIZE 16384

/* In rising order of what they may change. */
typedef enum {
    ACTION_READ,
    ACTION_BEFORE_PUSH, /* git asks for the refs or the locks, which changes nothing */
    ACTION_PUSH,        /* of refs, or of LFS objects */
    ACTION_WRITE,
} ActionKind;

/* For the form that a refusal must take. */
typedef enum {
    DIALECT_HTTP,
    DIALECT_GIT_PUSH,
    DIALECT_JSON, /* LFS and GraphQL */
} Dialect;

typedef struct {
    ActionKind kind;
    Dialect dialect;
    const char *method;
    const PathReading *path;
    size_t repository_size; /* for git and LFS, of the path's start that names it; else 0 */
    bool has_stray_body;    /* its method takes none */
    GitPush push;           /* `refs` is NULL unless it is git's own push */
    const char *note;       /* why it does not count as a read, where that is not plain; or NULL */
    size_t body_wanted;     /* if not 0, the rest is a guess until this much has been read */
} Action;

/* For one of the request's methods, and one reading of its path. Both are borrowed. */
Action action_of(const EgressRequest *request, const char *method, const PathReading *path);
void action_clear(Action *action);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Action, action_clear)

bool method_only_reads(const char *method);
/* The size of the start of `path` that names a git repository, or 0. */
size_t action_find_repository(const char *path);
