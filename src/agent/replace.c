#include "agent/replace.h"

#include "agent/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>

#define MADE_MAX 32

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *made[MADE_MAX];
static size_t made_count;

bool replace_make_parents(const char *path)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        auto_free char *parent = strndup(path, (size_t)(slash - path));
        bool is_new = parent && access(parent, F_OK) < 0;
        if (!parent || !make_directories(parent, 0755))
            return false;
        pthread_mutex_lock(&lock);
        if (is_new && made_count < MADE_MAX) {
            made[made_count++] = parent;
            parent = NULL;
        }
        pthread_mutex_unlock(&lock);
    }
    return true;
}

void replace_remove_parents(void)
{
    pthread_mutex_lock(&lock);
    while (made_count > 0) {
        auto_free char *path = made[--made_count];
        rmdir(path);
    }
    pthread_mutex_unlock(&lock);
}

bool replace_file(const char *path, const void *data, size_t size)
{
    return replace_file_with_mode(path, data, size, 0644);
}

bool replace_file_with_mode(const char *path, const void *data, size_t size, mode_t mode)
{
    auto_free char *draft = NULL;
    if (!replace_make_parents(path) || asprintf(&draft, "%s.XXXXXX", path) < 0)
        return false;
    auto_fd int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return false;
    if (fchmod(fd, mode) == 0 && write_all(fd, data, size) && rename(draft, path) == 0)
        return true;
    int cause = errno;
    unlink(draft);
    return fail_with(cause);
}

bool replace_add_text(const char *path, const char *lines)
{
    auto_free char *text = read_text(AT_FDCWD, path);
    if (!text || strstr(text, lines))
        return true;
    auto_fd int fd = open(path, O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC);
    bool ends_line = !*text || text[strlen(text) - 1] == '\n';
    if (fd >= 0 && (ends_line || write_all(fd, "\n", 1)) && write_all(fd, lines, strlen(lines)))
        return true;
    /* Half of them would spoil the whole file. */
    int cause = errno;
    return fail_with(fd < 0 || ftruncate(fd, (off_t)strlen(text)) == 0 ? cause : errno);
}

void replace_remove_text(const char *path, const char *lines)
{
    auto_free char *real_path = path ? realpath(path, NULL) : NULL;
    auto_free char *text = real_path ? read_text(AT_FDCWD, real_path) : NULL;
    if (!text || !strstr(text, lines))
        return;
    for (char *found; (found = strstr(text, lines));)
        memmove(found, found + strlen(lines), strlen(found + strlen(lines)) + 1);
    if (!replace_file(real_path, text, strlen(text)))
        report_failure("restore %s", real_path);
}
