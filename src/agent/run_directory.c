#include "agent/run_directory.h"

#include "agent/files/walk.h"
#include "agent/system.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mount.h>

static int on_disk = -1; /* the /run that the mount hides */
static atomic_bool keeps_folders;

typedef struct {
    int target;
    dev_t device;
    size_t root_length;
} Copy;

static WalkStep copy_entry(Walk *walk, int directory, const char *name, const struct stat *status)
{
    const Copy *copy = walk->data;
    const char *path = walk->path + copy->root_length + 1;
    bool is_folder = S_ISDIR(status->st_mode);
    if (status->st_dev != copy->device || strcmp(path, strrchr(RUN_DIRECTORY, '/') + 1) == 0)
        return WALK_SKIP;
    if (is_folder) {
        mkdirat(copy->target, path, 0700);
        if (fchmodat(copy->target, path, status->st_mode & ALLPERMS, 0) < 0)
            return WALK_SKIP;
    } else {
        char link[PATH_MAX] = "";
        if (!S_ISLNK(status->st_mode) || readlinkat(directory, name, link, sizeof link - 1) < 0 ||
            symlinkat(link, copy->target, path) < 0)
            return WALK_SKIP;
    }
    return fchownat(copy->target, path, status->st_uid, status->st_gid, AT_SYMLINK_NOFOLLOW) == 0
               ? WALK_ON
               : WALK_SKIP;
}

static void copy_folders(int source, int target)
{
    char root[32];
    int length = snprintf(root, sizeof root, "/proc/self/fd/%d", source);
    struct stat status = {0};
    bool is_open = fstat(source, &status) == 0;
    Walk walk = {copy_entry, .data = &(Copy){target, status.st_dev, (size_t)length}};
    if (!is_open || !walk_directory(&walk, root, 0))
        report_failure("copy the folders of /run");
}

static int open_folder(const char *path)
{
    return open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

void run_directory_mount(void)
{
    make_directories("/run", 0755);
    on_disk = open("/run", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (mount("tmpfs", "/run", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") < 0) {
        report_failure("mount /run");
        return;
    }
    auto_fd int in_memory = open("/run", O_PATH | O_CLOEXEC);
    copy_folders(on_disk, in_memory);

    /* In most images this is a link to /run already. */
    auto_fd int old_place = open_folder("/var/run");
    if (old_place >= 0) {
        copy_folders(old_place, in_memory);
        if (mount("/run", "/var/run", NULL, MS_BIND, NULL) < 0)
            report_failure("mount /var/run");
    }
    if (!make_directories("/run/lock", 01777) || !make_directories(RUN_DIRECTORY, 0755))
        report_failure("make the standard folders of /run");
}

void run_directory_keep_folders(bool keeps)
{
    keeps_folders = keeps;
}

void run_directory_save(void)
{
    auto_fd int in_memory = keeps_folders ? open("/run", O_PATH | O_CLOEXEC) : -1;
    if (in_memory >= 0)
        copy_folders(in_memory, on_disk);
}
