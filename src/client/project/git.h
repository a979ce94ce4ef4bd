/* Running the user's git, with the user's rights. */
#pragma once

#include "base/tool.h"

#include <sys/types.h>

/* Under sudo, a folder is read and written as its owner. For all but root this changes nothing. */
typedef struct {
    uid_t uid;
    gid_t gid;
} Owner;
bool owner_find(const char *directory, Owner *ret, GError **error);

typedef struct {
    GArray *groups; /* root's; NULL if nothing was changed */
    gid_t gid;
} SavedRights;
SavedRights owner_enter(Owner owner);
void owner_leave(SavedRights *saved);
/* Acts as the owner until the end of the scope. Scopes may nest. The daemon's certificate may be
 * root's alone, so call no API inside one. */
#define SCOPE_AS_OWNER(owner)                                                                      \
    G_GNUC_UNUSED __attribute__((cleanup(owner_leave))) SavedRights saved_rights =                 \
        owner_enter(owner)

typedef struct {
    Owner owner;
    const char *directory; /* where it starts */
    /* A repository of our own. With it git reads none of the user's settings, and has limits on
     * its memory and time. NULL: the repository that git finds from `directory`. */
    const char *scratch;
} Git;

typedef struct {
    const GString *input;
    int input_fd, output_fd; /* 0: none. They take the place of `input` and of the result. */
    const char *index;       /* a file to use as the index */
} GitStreams;

/* Returns what git printed. No hook or file monitor runs. `streams` may be NULL. */
GString *git_run(const Git *git, const char *const *arguments, const GitStreams *streams,
                 GError **error);
/* The same, for when only success matters. */
bool git_do(const Git *git, const char *const *arguments, const GitStreams *streams,
            GError **error);
/* The output without its last newline. */
char *git_line(const Git *git, const char *const *arguments, GError **error);

/* Goes through the output of a command that was given -z. */
#define FOR_EACH_RECORD(record, output)                                                            \
    for (char *(record) = (output)->str; (record) < (output)->str + (output)->len;                 \
         (record) += strlen(record) + 1)

/* Makes an empty, bare repository in a temporary folder. It converts no file's contents. */
char *git_scratch_new(Owner owner, const char *object_format, GError **error);
void git_scratch_remove(Owner owner, const char *scratch);
