#include "agent/files/walk.h"

#include "agent/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static bool may_pass(const Walk *walk)
{
    return walk->depth > 0 && (errno == ENOENT || (errno == EACCES && walk->skips_forbidden));
}

static bool descend(Walk *walk, int parent, const char *name, int open_flags);

/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it */
static bool visit(Walk *walk, int directory, const char *name)
{
    size_t length = strcmp(walk->path, "/") == 0 ? 0 : strlen(walk->path);
    if (length + 1 + strlen(name) >= sizeof walk->path)
        return fail_with(ENAMETOOLONG);
    walk->path[length] = '/';
    memcpy(walk->path + length + 1, name, strlen(name) + 1);

    struct stat status;
    WalkStep step = WALK_FAIL;
    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        step = walk->visit(walk, directory, name, &status);
    else if (may_pass(walk))
        step = WALK_SKIP;
    if (step == WALK_FAIL)
        return false;
    if (step == WALK_ON && S_ISDIR(status.st_mode) &&
        !(descend(walk, directory, name, O_NOFOLLOW) &&
          (!walk->leave || walk->leave(directory, name))))
        return false;
    walk->path[length ? length : 1] = '\0';
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool descend(Walk *walk, int parent, const char *name, int open_flags)
{
    auto_fd int directory = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC | open_flags);
    struct dirent **entries = NULL;
    int count = directory < 0 ? -1 : scandirat(directory, ".", &entries, is_child, alphasort);
    if (count < 0)
        return may_pass(walk);
    bool is_good = true;
    walk->depth++;
    for (int i = 0; i < count; i++) {
        is_good = is_good && visit(walk, directory, entries[i]->d_name);
        free(entries[i]);
    }
    walk->depth--;
    free((void *)entries);
    return is_good;
}

bool walk_directory(Walk *walk, const char *path, int open_flags)
{
    if (snprintf(walk->path, sizeof walk->path, "%s", path) >= (int)sizeof walk->path)
        return fail_with(ENAMETOOLONG);
    return descend(walk, AT_FDCWD, path, open_flags);
}
