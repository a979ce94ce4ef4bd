/* The sandboxes in which a build runs commands. They are the caller's, as any other is, so quotas,
 * policies and the audit trail apply. Each serves one command, so no process outlives its step. */
#pragma once

#include "control/builds/builder.h"

/* `words`, after the shell that the settings name if they are for one. */
json_t *build_sandbox_arguments(const json_t *settings, json_t *words, bool uses_shell);
/* {arguments, env, cwd, [user]}, as the settings say. */
json_t *build_sandbox_command(const json_t *settings, json_t *words, bool uses_shell);
/* Runs it on a copy of the stage's disk, and puts that in the cache. */
json_t *build_sandbox_run(Builder *builder, const StageState *state, const json_t *command,
                          bool is_offline, const char *key, GError **error);

/* Boots `image`, runs the start and ready commands, and returns the id of a checkpoint. */
char *build_sandbox_warm_up(Builder *builder, const StageState *state, const char *image,
                            Shape *ret_shape, GError **error);
/* Deletes the build's sandbox, if it has one, and gives up its checkpoints; a release that names
 * one keeps it. */
bool build_sandbox_close(const char *build_id, GError **error);
