/* Copies between this machine and a sandbox, with the meanings that `docker cp` gives its paths. */
#pragma once

#include "cli/common/progress.h"
#include "client/client.h"

typedef struct {
    Client *client;
    const char *sandbox_id;
    const char *user; /* NULL: the default */
    const char *source, *destination;
    bool follows; /* the source, if it is a link */
    Progress progress;
} Copy;

/* "-" as the source is a tar on stdin, and as the destination one on stdout. */
bool copy_into_sandbox(Copy *copy, GError **error);
bool copy_out_of_sandbox(Copy *copy, GError **error);

/* Puts the local directory `source` at `destination`, making the parents of that. */
bool copy_directory_in(Copy *copy, GError **error);

/* The URL of the sandbox's tar stream at `path`, with the user. */
char *copy_tar_path(const Copy *copy, const char *path, const char *more_query);
/* True for "dir/.", which stands for what is in the directory. */
bool copy_means_contents(const char *path);
/* Where the source goes: the directory, and in *ret_name the name there. NULL and an error if
 * these two paths do not go together. */
typedef enum {
    KIND_ABSENT,
    KIND_FILE,
    KIND_DIRECTORY,
} PathKind;
char *copy_choose_place(const Copy *copy, PathKind source, PathKind destination, char **ret_name,
                        GError **error);
