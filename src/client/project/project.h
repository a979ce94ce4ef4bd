/* A user's git repository, copied into a sandbox, and the way back for what changes there.
 *
 * The *base* is a git tree of the working tree's files, byte for byte, as they went in. The
 * sandbox's metadata names it, so a guest cannot alter it, and a fork inherits it. To bring changes
 * back, the guest sends the same kind of tree of its files now, and the objects of both trees that
 * this machine may lack. Objects are named by their hash, so the guest can withhold the base but
 * not forge it. After an apply, the applied tree is the one that later changes are counted from.
 *
 * This machine keeps nothing but an empty file, .git/space/<base>. It shows that the folder which
 * the metadata names is the one that went in. */
#pragma once

#include "client/client.h"
#include "client/project/repository.h"

typedef struct {
    Repository *repository;
    char *base;
    char *head;       /* the commit that was checked out; NULL if there was none */
    char *applied;    /* a tree, or NULL */
    char *branch_tip; /* what `apply --branch` last wrote, or NULL */
    char *shown;      /* the tree that this sandbox's last diff showed, until an apply; or NULL */
    char *staged;     /* the index as a tree; only on the way in */

    Client *client;
    char *sandbox_id;
} Project;

void project_free(Project *project);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Project, project_free)

/* Gives the body of a create the working directory and the metadata. */
bool project_describe(const Project *project, json_t *request, GError **error);
/* Leaves the file in .git by which project_open knows the repository. */
bool project_mark(const Project *project, GError **error);
/* The project of a sandbox. `directory` is where it is now, or NULL for where it came from. */
Project *project_open(Client *client, const char *sandbox_id, const char *directory,
                      GError **error);
/* Stores `applied`, `branch_tip` and `shown`. */
bool project_save(const Project *project, GError **error);
