#include "agent/trust/replace.h"

#include "agent/system.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define MADE_MAX 32

static char *made[MADE_MAX];
static size_t made_count;

bool replace_make_parents(const char *path)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        auto_free char *parent = strndup(path, (size_t)(slash - path));
        bool is_new = parent && access(parent, F_OK) < 0;
        if (!parent || !make_directories(parent, 0755))
            return false;
        if (is_new && made_count < MADE_MAX) {
            made[made_count++] = parent;
            parent = NULL;
        }
    }
    return true;
}

void replace_remove_parents(void)
{
    while (made_count > 0) {
        auto_free char *path = made[--made_count];
        rmdir(path);
    }
}

bool replace_file(const char *path, const void *data, size_t size)
{
    auto_free char *draft = NULL;
    if (!replace_make_parents(path) || asprintf(&draft, "%s.XXXXXX", path) < 0)
        return false;
    auto_fd int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return false;
    if (fchmod(fd, 0644) == 0 && write_all(fd, data, size) && rename(draft, path) == 0)
        return true;
    int cause = errno;
    unlink(draft);
    return fail_with(cause);
}
