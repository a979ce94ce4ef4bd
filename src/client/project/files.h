/* Which files of a folder git has, and which it ignores. Both cover submodules and other
 * repositories inside the folder. */
#pragma once

#include "client/project/repository.h"

typedef struct {
    GString *paths; /* of the files and links that git does not ignore; each ends with a NUL */
    /* Input for `git update-index -z --index-info`: the whole index, and the entries whose files
     * git was told not to look at. Those are not in `paths`; people keep passwords in them. */
    GString *staged, *unwatched;
} WorkingFiles;

bool working_files_list(const Repository *repository, WorkingFiles *ret, GError **error);
void working_files_done(WorkingFiles *files);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(WorkingFiles, working_files_done)

/* A set of relative paths, in which a folder stands for all that is in it. In a folder that is in
 * no repository, .gitignore files count as they would after `git init`. */
GHashTable *ignored_files_list(const char *directory, GError **error);
