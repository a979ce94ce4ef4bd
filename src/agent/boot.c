#include "agent/boot.h"

#include "agent/disk.h"
#include "agent/environment/hooks.h"
#include "agent/environment/published.h"
#include "agent/modules.h"
#include "agent/run_directory.h"
#include "agent/system.h"
#include "agent/trust/containers.h"
#include "agent/trust/python.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define NO_PROGRAMS (MS_NOSUID | MS_NODEV | MS_NOEXEC)

/* The kernel's limits, as a developer's machine has them. Its own defaults shrink with memory. */
static const struct {
    const char *name, *value;
} sysctls[] = {
    {"fs/inotify/max_user_watches", "524288"},
    {"fs/inotify/max_user_instances", "1024"},
    {"fs/file-max", "9223372036854775807"},
    {"fs/aio-max-nr", "1048576"},
    {"vm/max_map_count", "1048576"},
    /* As in a container, which is what images are made for: any user may ping, and listen on 80. */
    {"net/ipv4/ping_group_range", "0 2147483647"},
    {"net/ipv4/ip_unprivileged_port_start", "0"},
};

static void tunables_apply(void)
{
    auto_fd int directory = open("/proc/sys", O_PATH | O_CLOEXEC);
    for (size_t i = 0; i < COUNT_OF(sysctls); i++)
        if (!write_setting(directory, sysctls[i].name, sysctls[i].value))
            report_failure("set %s", sysctls[i].name);

    struct rlimit files = {.rlim_cur = 65536, .rlim_max = 1048576};
    require(setrlimit(RLIMIT_NOFILE, &files) == 0, "raise the limit on open files");
}

static const struct {
    const char *type, *path;
    unsigned long flags;
    const char *options;
} mounts[] = {
    {"proc", "/proc", NO_PROGRAMS, NULL},
    {"sysfs", "/sys", NO_PROGRAMS, NULL},
    {"devtmpfs", "/dev", MS_NOSUID, "mode=755,size=4m"},
    {"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
    {"tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777"},
    {"mqueue", "/dev/mqueue", NO_PROGRAMS, NULL},
    {"cgroup2", "/sys/fs/cgroup", NO_PROGRAMS, "nsdelegate"},
};

static const struct {
    const char *path, *target;
} links[] = {
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
};

static void mount_at(const char *source, const char *path, const char *type, unsigned long flags,
                     const char *options)
{
    require(make_directories(path, 0755) && mount(source, path, type, flags, options) == 0,
            "mount %s on %s", source, path);
}

static const char *find_disk(bool read_only)
{
    static const char *const paths[] = {"/dev/vda", "/dev/vdb"};
    const char *found = NULL;
    for (size_t i = 0; i < COUNT_OF(paths) && !found; i++) {
        auto_fd int fd = open(paths[i], O_RDONLY | O_CLOEXEC);
        int flag = 0;
        require(fd >= 0 && ioctl(fd, BLKROGET, &flag) == 0, "examine %s", paths[i]);
        if ((flag != 0) == read_only)
            found = paths[i];
    }
    require(found || fail_with(ENODEV), "find a %s disk", read_only ? "read-only" : "writable");
    return found;
}

static void enter_root(const char *disk)
{
    mount_at(disk, "/newroot", "ext4", MS_NOATIME, DISK_MOUNT_OPTIONS);
    disk_init(open(disk, O_RDONLY | O_CLOEXEC));
    require(chdir("/newroot") == 0 && mount(".", "/", NULL, MS_MOVE, NULL) == 0 &&
                chroot(".") == 0 && chdir("/") == 0,
            "enter the root filesystem");
    if (disk_grow(0))
        return;
    /* ext4 refuses once it has recorded an error, even if the size is right. The files are there.
     */
    require(errno == EPERM, "grow the root filesystem");
    report_failure("grow the root filesystem, which has had errors");
}

static void mount_system(void)
{
    for (size_t i = 0; i < COUNT_OF(mounts); i++)
        mount_at(mounts[i].type, mounts[i].path, mounts[i].type, mounts[i].flags,
                 mounts[i].options);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        require(symlink(links[i].target, links[i].path) == 0, "link %s", links[i].path);
    require(mount(NULL, "/", NULL, MS_REC | MS_SHARED, NULL) == 0, "share the mounts");

    /* A full disk must still boot, so that its owner can make room. */
    if (!make_directories("/etc", 0755) || !make_directories("/tmp", 01777))
        report_failure("make the standard directories");
    run_directory_mount();
}

void boot_system(void)
{
    umask(0);
    mount_at("devtmpfs", "/dev", "devtmpfs", 0, NULL);
    modules_load_early();
    const char *modules = find_disk(true);
    enter_root(find_disk(false));
    mount_system();
    if (!modules_mount(modules))
        report_failure("offer the kernel's modules");
    umask(022);
    tunables_apply();

    defaults_init();
    published_update((const char *[]){NULL});
    hooks_install();
    python_init();
    containers_init();
}
