#include "cli/daemon/privileges.h"

#include "base/cleanup.h"
#include "base/tool.h"
#include "worker/state_dir.h"

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>

bool privileges_give_folder(const char *path, uid_t uid, GError **error)
{
    g_autofree char *owner = g_strdup_printf("%u:%u", uid, uid);
    return directory_make(path, 0700, error) &&
           tool_run(ARGV("chown", "--recursive", "--no-dereference", owner, path), NULL, NULL,
                    error);
}

/* The topmost folder on the way to the state directory, or that itself, which others cannot enter.
 */
static char *find_barrier(void)
{
    const char *path = state_dir();
    for (size_t length = 1; length <= strlen(path); length++) {
        if (path[length] != '/' && path[length] != '\0')
            continue;
        g_autofree char *folder = g_strndup(path, length);
        struct stat status;
        if (stat(folder, &status) == 0 && !(status.st_mode & S_IXOTH))
            return g_steal_pointer(&folder);
    }
    return NULL;
}

/* In a mount namespace of our own, covers the barrier with an open path to the shared folders. */
static bool pass_barrier(const char *barrier, GError **error)
{
    static const char *const shared[] = {"api", "run"};
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        return fail_errno(error, "cannot make a mount namespace");
    auto_fd int real = file_open(state_dir(), O_PATH | O_DIRECTORY, 0, error);
    if (real < 0)
        return false;
    if (mount("passage", barrier, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=755") < 0)
        return fail_errno(error, "cannot cover %s", barrier);
    for (size_t i = 0; i < G_N_ELEMENTS(shared); i++) {
        g_autofree char *path = state_path(shared[i]);
        auto_fd int tree = open_tree(real, shared[i], OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
        if (!directory_make(path, 0755, error))
            return false;
        if (tree < 0 || move_mount(tree, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) < 0)
            return fail_errno(error, "cannot mount %s", path);
    }
    return true;
}

bool privileges_drop(uid_t uid, GError **error)
{
    pid_t parent = getppid();
    g_autofree char *barrier = find_barrier();
    if (barrier && !pass_barrier(barrier, error))
        return false;
    umask(077);
    /* A change of user clears the signal that ends us with the daemon. */
    if (chdir("/") < 0 || setgroups(0, NULL) < 0 || setresgid(uid, uid, uid) < 0 ||
        setresuid(uid, uid, uid) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return fail_errno(error, "cannot drop privileges");
#ifdef SPACE_SANITIZED
    /* The leak checker attaches to its own process. */
    prctl(PR_SET_DUMPABLE, 1);
#endif
    return getppid() == parent || fail(error, ERROR_INTERNAL, "the daemon has ended");
}
