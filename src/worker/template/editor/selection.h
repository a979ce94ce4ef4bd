/* What a `copy` reads of its source: the request's `sources`, less its `excludes`. A pattern of
 * those is as in .dockerignore, and is matched from a source that is a folder, or against the name
 * of one that is a file. With `keeps_parents` it is matched against the path that is kept. */
#pragma once

#include "base/json.h"
#include "model/template/dockerignore.h"
#include "worker/template/editor/disk.h"

typedef struct {
    char *path;
    /* Points into `path`: what is kept of it below the destination. A folder's contents go there,
     * and without `keeps_parents` that is "". */
    const char *kept;
} Source;

typedef struct {
    GPtrArray *sources;    /* of Source */
    IgnoreRules *excludes; /* may be NULL */
} Selection;

Selection selection_read(Disk *disk, const json_t *request);
void selection_done(Selection *selection);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Selection, selection_done)

/* The path of a folder's entry, as Source.kept is the folder's; NULL if it is left out, as a socket
 * always is. */
char *selection_enter(const Selection *selection, Disk *disk, const char *folder,
                      const Entry *entry);
