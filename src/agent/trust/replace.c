#include "agent/trust/replace.h"

#include "agent/system.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

bool replace_file(const char *path, const void *data, size_t size)
{
    auto_free char *copy = strdup(path);
    auto_free char *draft = NULL;
    if (!copy || !make_directories(dirname(copy), 0755) || asprintf(&draft, "%s.XXXXXX", path) < 0)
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
