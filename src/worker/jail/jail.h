/* The one launcher of processes that a guest can talk to. Each gets a uid of its own; its own
 * mount, PID, IPC, UTS and cgroup namespaces; the sandbox's network namespace; a read-only root
 * that holds only its bundle and the files it is given; a cgroup; a seccomp filter; and no
 * capabilities but those of `owns_files`. If any of that fails, it does not start.
 *
 * A jail is known by its name, which is that of its cgroup, so a later daemon can adopt it. */
#pragma once

#include "worker/jail/cgroup.h"

#define JAIL_FDS_MAX 8
/* The log of its output holds at least the last half of this. */
#define OUTPUT_LOG_MAX ((size_t)256 << 10)
/* The group of a jail that has /dev/net/tun, and of the taps that it may open. */
#define JAIL_TAP_GID ((gid_t)0x6fffff02)

typedef struct {
    const char *name;
    const char *title;              /* what ps calls it; at most 15 bytes */
    const char *bundle;             /* its digest */
    const char *const *arguments;   /* after the program's name */
    const char *const *environment; /* may be NULL */
    int network_fd;                 /* -1 for an empty namespace of its own */
    CgroupLimits limits;
    int64_t file_size_max;
    int64_t open_files_max;
    bool has_kvm, has_tun;
    /* For a volume's programs. It starts as root, able to own and change any file that it can
     * reach and to take jail_uid as its uid, and it has /proc for its descriptors. */
    bool owns_files;
    bool may_end_at_once;     /* then it has no `root_fd` */
    int64_t run_size;         /* of the writable tmpfs at /run; 0 for none */
    const char *const *slots; /* names in its root at which files can be attached; may be NULL */
    const int *fds;           /* become descriptors 3, 4, ... */
    size_t fd_count;
} JailSpec;

typedef struct {
    char *name;
    pid_t pid;
    int pid_fd;    /* readable once the process has ended */
    int root_fd;   /* what lies below /run is the process's, and hostile */
    int output_fd; /* its stdout and stderr */
    int log_fd;
} Jail;

Jail *jail_start(const JailSpec *spec, GError **error);
/* ERROR_NOT_FOUND if its process is gone. */
Jail *jail_adopt(const char *name, GError **error);
/* Asks for the process's end without waiting. */
void jail_kill(const Jail *jail);
/* Lets the process go on if a signal has stopped it. */
void jail_continue(const Jail *jail);
/* Ends the process, waits, and removes the cgroup. */
void jail_free(Jail *jail);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Jail, jail_free)

/* To at most its `file_size_max`. The process cannot change the limit itself. */
bool jail_limit_file_size(const Jail *jail, int64_t size, GError **error);
uid_t jail_uid(const Jail *jail);
bool jail_has_ended(const Jail *jail);
/* The path by which the host reaches `name` in the jail's root. */
char *jail_path(const Jail *jail, const char *name);

typedef struct {
    const char *slot; /* NULL ends a list */
    const char *path;
    bool is_writable; /* then it is given to the jail's uid; else it must be readable by all */
} JailFile;
bool jail_attach(const Jail *jail, const JailFile *files, GError **error);

/* Keeps the last of the output in the file at `log_path`. When the process ends, however that
 * comes about, calls `on_end(data)` once, on a thread of its own. It may be NULL. */
bool jail_watch(Jail *jail, const char *log_path, void (*on_end)(void *), void *data,
                GError **error);
