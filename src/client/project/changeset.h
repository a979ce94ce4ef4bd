/* What has changed in a project's sandbox, fetched into the scratch repository and checked. */
#pragma once

#include "client/project/project.h"

typedef struct {
    mode_t mode; /* as git has it: 0100644, 0100755 or 0120000; 0 if there is no such file */
    char id[OBJECT_ID_SIZE];
    int64_t size;
} FileVersion;

typedef struct {
    char *path; /* relative, with no "..", and not in a folder of git's own */
    FileVersion before, after;
} FileChange;

typedef struct {
    char *since, *tree; /* the two trees */
    GTree *files;       /* path to FileChange */
} Changeset;

#define FOR_EACH_NODE(node, tree)                                                                  \
    for (GTreeNode * (node) = g_tree_node_first(tree); (node); (node) = g_tree_node_next(node))

/* Since the last apply; with `is_from_start`, or before any, since the project went in. */
Changeset *changeset_fetch(const Project *project, bool is_from_start, GError **error);
void changeset_free(Changeset *changes);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Changeset, changeset_free)
bool file_version_equal(const FileVersion *one, const FileVersion *other);

/* The sandbox's HEAD, with one more commit if it has uncommitted work. */
char *changeset_fetch_commit(const Project *project, GError **error);
/* True if the sandbox says that its files and refs are as they went in. */
bool changeset_is_empty(const Project *project);
