/* What the gateway needs of git's smart HTTP protocol: the start of a fetch, the commands of a
 * push, and the report that refuses one. */
#pragma once

#include "base/error.h"

#define GIT_FETCH_START_SIZE 1024

/* Whether a body begins as those for git-upload-pack and git-upload-archive do. */
bool git_is_fetch(const char *start, size_t size, bool is_gzipped);

/* Of a whole name, such as refs/heads/main. A pattern may also have `*`. */
bool git_ref_is_valid(const char *name, bool is_pattern);

typedef struct {
    GPtrArray *refs;   /* that it makes, moves or deletes */
    const char *fault; /* why `refs` may not be all that it changes; or NULL */
    bool is_cut_short; /* the fault is that the commands go on */
    bool wants_report, has_side_band;
} GitPush;

/* Reads the start of a body for git-receive-pack. */
GitPush git_push_parse(const char *start, size_t size);
void git_push_clear(GitPush *push);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GitPush, git_push_clear)

/* The body of a 200 that rejects every ref with `reason`, one line. Git shows no other refusal. */
GString *git_push_refusal(const GitPush *push, const char *reason);
