/* The guest's users, from its /etc/passwd and /etc/group. */
#pragma once

#include "agent/connection.h"

#include <sys/types.h>

#define USER_GROUPS_MAX 128

typedef struct {
    uid_t uid;
    gid_t gid;
    gid_t groups[USER_GROUPS_MAX];
    size_t group_count;
    char name[256];
    char home[1024];
} User;

/* `spec` is a name or a number, and optionally a colon and a group's. "" stands for `user`, or for
 * root where there is no such user. On failure this has replied. */
bool user_find(Connection *connection, const char *spec, User *ret);

/* `path` made absolute, for free(). "~" and a relative path start from the user's home, and ".."
 * is folded without a look at the disk. NULL if there is no memory. */
char *user_path(const User *user, const char *path);

/* From now on this thread, and no other, has the user's rights to files, and owns what it makes.
 * The server undoes it when the request ends. */
bool user_act_as(const User *user);
/* After that: it still owns what it makes, but no permission stands in its way. */
bool user_override_permissions(void);
/* Makes the thread root again. */
void user_stop_acting(void);
