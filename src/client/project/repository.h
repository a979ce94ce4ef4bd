/* The user's repository, and beside it a scratch one that can read its objects. All that a sandbox
 * sends is unpacked and examined in the scratch one, where no setting names a program to run. */
#pragma once

#include "client/project/git.h"

#define OBJECT_ID_SIZE 65 /* SHA-256 in hex, and a NUL */

typedef struct {
    char *top;                  /* of the working tree, with no link in it */
    char *git_dir, *common_dir; /* they differ in a linked worktree */
    char *object_format;
    Git user, scratch; /* both start in `top` */
} Repository;

/* `directory` must be the top of a working tree. */
Repository *repository_open(const char *directory, GError **error);
void repository_free(Repository *repository);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Repository, repository_free)

/* True for a path of the working tree that is, or lies in, a folder where git keeps its own. */
bool repository_owns_path(const Repository *repository, const char *path);
GChecksumType repository_checksum_type(const Repository *repository);
bool repository_is_object_id(const Repository *repository, const char *text);
/* A new file of the scratch folder, open for reading and writing. */
int repository_scratch_file(const Repository *repository, const char *name, GError **error);
