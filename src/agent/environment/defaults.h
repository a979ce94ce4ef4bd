/* The variables that a process has when neither its image, its sandbox nor its command sets them.
 */
#pragma once

#include "agent/user.h"
#include "wire/process.h"

/* A copy of PATH, from which a login shell restores it. */
#define LOGIN_PATH_VARIABLE "SPACE_LOGIN_PATH"

/* Looks at what the image has. */
void defaults_init(void);
/* NAME=value for those that do not depend on the user. */
const char *const *defaults_for_all(void);

/* The value that `variables` give to the name that `assignment` starts with, or NULL. */
const char *variables_find(const char *const *variables, const char *assignment);

/* All of a process's variables. */
typedef struct {
    const char **variables;
    char *made[5]; /* the strings among them that are not the spec's */
    size_t made_count;
} Environment;

/* PATH gains ~/.local/bin, unless `is_path_exact`. Call environment_done even after a failure. */
bool environment_make(Environment *environment, const SpawnSpec *spec, const User *user,
                      bool is_path_exact);
void environment_done(Environment *environment);
