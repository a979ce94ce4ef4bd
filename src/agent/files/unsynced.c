#include "agent/files/unsynced.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>

bool unsynced_add(Unsynced *unsynced, int directory, const char *name)
{
    auto_fd int place = openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (place < 0 || fstat(place, &status) < 0)
        return errno == ENOENT;
    if (unsynced->fd >= 0 && status.st_dev == unsynced->device) {
        unsynced->count++;
        return true;
    }
    if (is_on_virtual_filesystem(place))
        return true;
    if (!unsynced_flush(unsynced))
        return false;
    /* The user may be allowed to write there, but not to read. */
    file_use_root(unsynced->request, true);
    unsynced->fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    file_use_root(unsynced->request, false);
    unsynced->device = status.st_dev;
    unsynced->count++;
    return unsynced->fd >= 0 || errno == ENOENT;
}

bool unsynced_flush(Unsynced *unsynced)
{
    auto_fd int fd = take_fd(&unsynced->fd);
    /* EINVAL: the filesystem has no such thing. */
    return fd < 0 || (unsynced->count == 1 ? fsync(fd) : syncfs(fd)) == 0 || errno == EINVAL;
}

bool sync_name(const FileRequest *request, const char *path)
{
    auto_free char *copy = strdup(path);
    auto_fd int parent = copy ? open(dirname(copy), O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    Unsynced unsynced = {request, -1};
    return parent < 0 ? errno == ENOENT
                      : unsynced_add(&unsynced, parent, ".") && unsynced_flush(&unsynced);
}
