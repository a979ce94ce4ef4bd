#include "worker/state_dir.h"

#include "base/json.h"
#include "worker/settings.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char *directory;
static char instance[13];

bool state_dir_check(GError **error)
{
    const char *path = worker_settings.state_dir;
    struct stat status;
    if (stat(path, &status) < 0)
        return errno == ENOENT ||
               fail_setting(error, "state-dir", "cannot use %s: %s", path, g_strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return fail_setting(error, "state-dir", "%s is not a folder", path);
    /* Whoever can write here can swap the programs that root starts. */
    return !(status.st_mode & S_IWOTH) ||
           fail_setting(error, "state-dir", "%s is writable by everyone; name another folder",
                        path);
}

bool state_dir_open(GError **error)
{
    if (geteuid() != 0)
        return fail(error, ERROR_FORBIDDEN, "this needs root; run it with sudo");
    umask(022);
    if (!directory_make(worker_settings.state_dir, 0755, error))
        return config_blame(error, "state-dir");
    if (!state_dir_check(error))
        return false;
    struct stat status;
    directory = realpath(worker_settings.state_dir, NULL);
    if (!directory || stat(directory, &status) < 0)
        return fail_errno(error, "cannot use %s", worker_settings.state_dir);

    /* Derived and not stored, so that a copy of the directory is another instance. */
    g_autofree char *identity = g_strdup_printf("%s:%ju", directory, (uintmax_t)status.st_ino);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, identity, -1);
    g_strlcpy(instance, digest, sizeof instance);
    g_autofree char *path = state_path("instance");
    return file_ensure(path, instance, strlen(instance), 0644, error);
}

const char *state_dir(void)
{
    return directory;
}

const char *state_dir_instance(void)
{
    return instance;
}

char *state_dir_remember(const char *name, const char *fresh, GError **error)
{
    g_autofree char *path = state_path(name);
    g_autofree char *line = g_strconcat(fresh, "\n", NULL);
    if (!file_exists(path) && !file_replace(path, line, strlen(line), 0600, error))
        return NULL;
    char *text = file_read(path, 4096, NULL, error);
    return text ? g_strstrip(text) : NULL;
}

bool state_dir_lock(StateLock lock, pid_t *ret_holder, GError **error)
{
    /* Never closed: that would drop the locks. */
    static int fd = -1;
    g_autofree char *path = state_path("lock");
    if (fd < 0)
        fd = file_open(path, O_RDWR | O_CREAT | O_NOFOLLOW, 0600, error);
    if (fd < 0)
        return false;
    struct flock range = {.l_type = F_WRLCK, .l_start = lock, .l_len = 1};
    if (fcntl(fd, ret_holder ? F_SETLK : F_SETLKW, &range) == 0)
        return true;
    if (!ret_holder || fcntl(fd, F_GETLK, &range) < 0)
        return fail_errno(error, "cannot lock %s", path);
    if (range.l_type == F_UNLCK)
        return fcntl(fd, F_SETLKW, &(struct flock){F_WRLCK, SEEK_SET, lock, 1}) == 0 ||
               fail_errno(error, "cannot lock %s", path);
    *ret_holder = range.l_pid;
    return fail(error, ERROR_CONFLICT, "%s is in use by process %d", directory, range.l_pid);
}

json_t *state_read_document(const char *path, int format, GError **error)
{
    auto_json json_t *document = file_read_json(path, error);
    int64_t found = json_get_int(document, "format");
    if (document && (found < 1 || found > format)) {
        error_set(error, ERROR_PRECONDITION, "%s has format %" PRId64 "; this build reads %d", path,
                  found, format);
        return NULL;
    }
    return g_steal_pointer(&document);
}
