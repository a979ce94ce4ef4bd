#include "agent/modules.h"

#include "agent/system.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>

#define DIRECTORY_SIZE 128

static void name_directory(char ret_path[DIRECTORY_SIZE])
{
    struct utsname system = {0};
    uname(&system);
    snprintf(ret_path, DIRECTORY_SIZE, "/lib/modules/%s", system.release);
}

static bool load_file(int directory, const char *path)
{
    auto_fd int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && (syscall(SYS_finit_module, fd, "", 0) == 0 || errno == EEXIST);
}

void modules_load_early(void)
{
    glob_t found;
    if (glob("/modules/*.ko", 0, NULL, &found) != 0)
        return; /* a kernel with its drivers built in */
    for (size_t i = 0; i < found.gl_pathc; i++) {
        require(load_file(AT_FDCWD, found.gl_pathv[i]), "load %s", found.gl_pathv[i]);
        unlink(found.gl_pathv[i]);
    }
    globfree(&found);
}

/* Opening one of these nodes loads its module. A line is "tun net/tun c10:200". */
static void make_device_node(char *line)
{
    strsep(&line, " ");
    const char *name = strsep(&line, " ");
    if (!line || line[0] != 'c' || !strchr(line, ':'))
        return;
    dev_t device = makedev(strtoul(line + 1, NULL, 10), strtoul(strchr(line, ':') + 1, NULL, 10));
    bool for_everyone = strcmp(name, "fuse") == 0 || strcmp(name, "net/tun") == 0;

    char path[PATH_MAX];
    snprintf(path, sizeof path, "/dev/%s", name);
    char *last_slash = strrchr(path, '/');
    *last_slash = '\0';
    make_directories(path, 0755);
    *last_slash = '/';
    mknod(path, S_IFCHR | (for_everyone ? 0666 : 0600), device);
}

bool modules_mount(const char *device)
{
    char path[DIRECTORY_SIZE];
    name_directory(path);
    if (!make_directories(path, 0755) ||
        mount(device, path, "ext4", MS_RDONLY | MS_NOSUID | MS_NODEV, NULL) < 0)
        return false;

    auto_fd int directory = open(path, O_PATH | O_CLOEXEC);
    auto_free char *nodes = read_text(directory, "modules.devname");
    for (char *rest = nodes; rest;)
        make_device_node(strsep(&rest, "\n"));
    return write_setting(AT_FDCWD, "/proc/sys/kernel/modprobe", "/proc/1/exe");
}

/* True if `line` of modules.dep is about `name`. In names, '-' and '_' are the same. */
static bool describes(const char *line, const char *name)
{
    const char *end = strchrnul(line, ':');
    const char *file = memrchr(line, '/', (size_t)(end - line));
    for (file = file ? file + 1 : line; *name; name++, file++)
        if (*file != *name && !(*file && strchr("-_", *file) && strchr("-_", *name)))
            return false;
    return strncmp(file, ".ko:", 4) == 0;
}

/* A line is "module: needs needs", and each comes before those that it needs itself. */
static bool load_line(int directory, char *line)
{
    *strchrnul(line, ':') = '\0';
    char *needs = line + strlen(line) + 1;
    for (char *last; (last = strrchr(needs, ' ')); *last = '\0')
        if (!load_file(directory, last + 1))
            return false;
    return load_file(directory, line);
}

static bool load_named(int directory, const char *name)
{
    auto_free char *index = read_text(directory, "modules.dep");
    for (char *rest = index; rest;) {
        char *line = strsep(&rest, "\n");
        if (describes(line, name))
            return load_line(directory, line);
    }
    return false;
}

/* A line is "alias pattern module". Several may match, of which only some suit this CPU. */
static bool load_aliased(int directory, const char *alias)
{
    auto_free char *index = read_text(directory, "modules.alias");
    bool loaded = false;
    for (char *rest = index; rest;) {
        char *line = strsep(&rest, "\n");
        strsep(&line, " ");
        const char *pattern = strsep(&line, " ");
        if (line && fnmatch(pattern, alias, 0) == 0)
            loaded |= load_named(directory, line);
    }
    return loaded;
}

bool modules_probe(const char *name)
{
    char path[DIRECTORY_SIZE];
    name_directory(path);
    auto_fd int directory = open(path, O_PATH | O_CLOEXEC);
    return directory >= 0 && (load_named(directory, name) || load_aliased(directory, name));
}
