/* The sandboxes in which a build runs commands. They are the caller's, as any other is, so quotas,
 * policies and the audit trail apply. Each serves one command, so no process outlives its step. */
#pragma once

#include "control/builds/builder.h"

/* `words`, after the shell that the settings name if they are for one. */
json_t *build_sandbox_arguments(const json_t *settings, json_t *words, bool uses_shell);
/* {arguments, env, cwd, [user]}, as the settings say. */
json_t *build_sandbox_command(const json_t *settings, json_t *words, bool uses_shell);

typedef struct {
    json_t *disk; /* a file of the cache */
    Shape shape;
    const json_t *command;
    const json_t *secret_env; /* more variables, which the guest writes to no file */
    bool is_offline;
    /* Called once the sandbox is up. */
    bool (*prepare)(const char *sandbox_id, void *data, GError **error);
    void *data;
} BuildCommand;
/* Runs it on a copy of the disk, and puts that in the cache as cache_make does. */
json_t *build_sandbox_run(Builder *builder, const BuildCommand *command, const char *key,
                          GError **error);
/* Stores what `url` gives as the blob `name`. A sandbox of `seed` fetches it, so the build's
 * network policy and its secrets apply. */
json_t *build_sandbox_download(Builder *builder, const char *url, const char *name, GError **error);

/* Boots `image`, runs the start and ready commands, and returns the id of a checkpoint. */
char *build_sandbox_warm_up(Builder *builder, const StageState *state, const char *image,
                            Shape *ret_shape, GError **error);
/* Deletes the build's sandbox, if it has one, and gives up its checkpoints; a release that names
 * one keeps it. */
bool build_sandbox_close(const char *build_id, GError **error);
