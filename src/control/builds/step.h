/* What all kinds of step do as they run: expanding words, asking the cache, and opening sources. */
#pragma once

#include "control/builds/builder.h"

typedef struct {
    Builder *builder;
    size_t stage_index;
    const Step *step;
    StageState *state;
    json_t *variables; /* as they were before the step */
    /* What `--from=name` reads, in the stage at `index`: a file of the cache. */
    json_t *(*find_disk)(Builder *builder, size_t index, const char *name, GError **error);
    size_t expanded_size;
} StepRun;

char *step_expand_as(StepRun *run, const char *word, WordSyntax syntax, GError **error);
/* By the step's own syntax. NULL counts as empty. */
char *step_expand(StepRun *run, const char *word, GError **error);
/* An array of strings. */
json_t *step_expand_all(StepRun *run, const GPtrArray *given, WordSyntax syntax, GError **error);
/* From the working directory. */
char *step_absolute_path(const StepRun *run, const char *path);
/* A source for the editor that matches just this path, even if it has wildcards. */
char *step_pattern_for(const char *path);
void step_announce(const StepRun *run, const char *remark);

/* Moves the stage on to the step's result if the cache has that. Takes `inputs`. Otherwise
 * sets *ret_key, under which the caller is to make it. */
bool step_try_cache(StepRun *run, json_t *inputs, bool is_forced, char **ret_key, GError **error);
/* Takes `disk`; NULL returns false. */
bool step_advance(StepRun *run, json_t *disk);

/* These return a file of the cache. The first is a disk that has just the blob, as `name`. */
json_t *step_open_file(StepRun *run, const json_t *blob, const char *name, GError **error);
/* The stage, template or image `from`; for NULL, the step's archive or else the build's context. */
json_t *step_open_tree(StepRun *run, const char *from, GError **error);
