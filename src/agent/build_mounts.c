#include "agent/build_mounts.h"

#include "agent/run_directory.h"
#include "agent/system.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <pthread.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define SECRET_FOLDER RUN_DIRECTORY "/build-secret"
#define SECRET_FILE SECRET_FOLDER "/value"

/* A mount, or a file or folder that was made for one. */
typedef struct Change {
    struct Change *before;
    bool is_mount;
    char path[];
} Change;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Change *latest;

static bool note(const char *path, bool is_mount)
{
    Change *change = malloc(sizeof *change + strlen(path) + 1);
    if (!change)
        return false;
    *change = (Change){latest, is_mount};
    memcpy(change->path, path, strlen(path) + 1);
    latest = change;
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each name of the path
static bool make_mount_point(const char *path, bool is_folder)
{
    if (access(path, F_OK) == 0)
        return true;
    auto_free char *copy = errno == ENOENT ? strdup(path) : NULL;
    return copy && make_mount_point(dirname(copy), true) &&
           (is_folder ? mkdir(path, 0755) : mknod(path, S_IFREG | 0644, 0)) == 0 &&
           note(path, false);
}

static bool bind_to(const char *source, const char *target, bool is_read_only)
{
    struct stat status;
    return stat(source, &status) == 0 && make_mount_point(target, S_ISDIR(status.st_mode)) &&
           mount(source, target, NULL, MS_BIND, NULL) == 0 && note(target, true) &&
           (!is_read_only ||
            mount(NULL, target, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL) == 0);
}

static bool mount_tmpfs(const char *target, uint64_t size, bool is_read_only)
{
    char options[32] = "";
    if (size)
        (void)snprintf(options, sizeof options, "size=%" PRIu64, size);
    return make_mount_point(target, true) &&
           mount("tmpfs", target, "tmpfs", MS_NOSUID | (is_read_only ? MS_RDONLY : 0), options) ==
               0 &&
           note(target, true);
}

/* On a tmpfs of its own, so that it is in memory even if /run is not. */
static bool mount_file(const char *target, const void *content, size_t size, uid_t uid, gid_t gid,
                       mode_t mode)
{
    if (!make_mount_point(SECRET_FOLDER, true) ||
        mount("tmpfs", SECRET_FOLDER, "tmpfs", MS_NOSUID | MS_NODEV, "mode=700") < 0)
        return false;
    auto_fd int file = open(SECRET_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool is_written = file >= 0 && write_all(file, content, size) && fchown(file, uid, gid) == 0 &&
                      fchmod(file, mode) == 0;
    close_fd(&file);
    return is_written && bind_to(SECRET_FILE, target, true) &&
           umount2(SECRET_FOLDER, MNT_DETACH) == 0;
}

void serve_build_mount(Connection *connection, Frame *request)
{
    uint32_t kind = frame_get_u32(request);
    const char *target = frame_get_string(request);
    const char *source = frame_get_string(request);
    bool is_read_only = frame_get_u32(request);
    uid_t uid = frame_get_u32(request);
    gid_t gid = frame_get_u32(request);
    mode_t mode = frame_get_u32(request);
    uint64_t tmpfs_size = frame_get_u64(request);
    size_t size = 0;
    const void *content = frame_get_rest(request, &size);
    if (!request_is_sound(connection, request))
        return;
    bool is_mounted = fail_with(ENOSYS);
    pthread_mutex_lock(&lock);
    if (kind == BUILD_MOUNT_BIND)
        is_mounted = bind_to(source, target, is_read_only);
    else if (kind == BUILD_MOUNT_TMPFS)
        is_mounted = mount_tmpfs(target, tmpfs_size, is_read_only);
    else if (kind == BUILD_MOUNT_FILE)
        is_mounted = mount_file(target, content, size, uid, gid, mode);
    if (is_mounted)
        reply_ok(connection);
    else
        reply_errno(connection, "cannot mount %s", target);
    pthread_mutex_unlock(&lock);
}

void build_mounts_undo(void)
{
    pthread_mutex_lock(&lock);
    while (latest) {
        auto_free Change *change = latest;
        latest = change->before;
        /* A folder in which the command has put files stays. */
        (void)(change->is_mount ? umount2(change->path, MNT_DETACH) : remove(change->path));
    }
    pthread_mutex_unlock(&lock);
}
