#include "worker/volume/server.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/tool.h"
#include "model/fields.h"
#include "share/program.h"
#include "share/server.h"
#include "worker/jail/bundle.h"
#include "worker/settings.h"
#include "worker/snapshot/storage.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* With the cache of the files that it reads and writes. */
#define MEMORY_LIMIT MIB(1024)
#define SPARE_DESCRIPTORS 512
#define START_TRIES 3
#define COPY_TIMEOUT HOURS(6)

static char *server_bundle, *copier_bundle;

bool volume_servers_prepare(GError **error)
{
    g_autofree char *copier = tool_find("cp");
    if (!copier)
        return fail(error, ERROR_PRECONDITION, "cp is not installed");
    server_bundle =
        bundle_make((const BundleFile[]){{"program", NULL, embedded_share}, {0}}, error);
    if (server_bundle)
        copier_bundle = bundle_make((const BundleFile[]){{"program", copier}, {0}}, error);
    return copier_bundle != NULL;
}

void new_volume_server_done(NewVolumeServer *server)
{
    g_clear_pointer(&server->jail, jail_free);
    fd_clear(&server->report_fd);
}

/* The other half is left for saving the sandboxes. */
static int64_t disk_reserve(void)
{
    return MIB(worker_settings.disk_reserve_mib) / 2;
}

static JailSpec jail_for(const char *name, const int *fds, size_t fd_count)
{
    return (JailSpec){.name = name,
                      .network_fd = -1,
                      .limits = {MEMORY_LIMIT, .tasks = 4, .cpu_percent = 100},
                      .file_size_max = INT64_MAX,
                      .open_files_max = SHARE_DESCRIPTORS_MAX + SPARE_DESCRIPTORS,
                      .owns_files = true,
                      .fds = fds,
                      .fd_count = fd_count};
}

bool volume_server_start(const VolumeServerSpec *spec, NewVolumeServer *ret, GError **error)
{
    g_auto(OpenVolume) volume = OPEN_VOLUME_INIT;
    int ends[2];
    if (!volume_open(spec->volume_id, spec->subpath, spec->is_read_only, &volume, error))
        return false;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "socketpair");
    ret->report_fd = ends[0];
    auto_fd int its_end = ends[1];
    const int fds[] = {spec->connection, its_end, volume.root_fd, volume.ledger_fd};
    JailSpec jail = jail_for(spec->name, fds, G_N_ELEMENTS(fds));
    jail.title = "space-share";
    jail.bundle = server_bundle;
    jail.arguments = ARGV(NULL);
    jail.network_fd = spec->network_fd;
    ret->jail = jail_start(&jail, error);
    if (!ret->jail)
        return false;
    ShareOrders orders = {volume.limit,       disk_reserve(), jail_uid(ret->jail),
                          spec->is_read_only, !spec->subpath, spec->network_fd >= 0};
    return send(ret->report_fd, &orders, sizeof orders, MSG_NOSIGNAL) >= 0 ||
           fail_errno(error, "cannot start the volume's file server");
}

Jail *volume_server_await(NewVolumeServer *server, Deadline deadline, GError **error)
{
    int32_t failure = 0;
    if (deadline_wait_fd(deadline, server->report_fd, POLLIN) <= 0)
        error_set(error, ERROR_TIMEOUT, "it has taken too long");
    else if (recv(server->report_fd, &failure, sizeof failure, 0) != sizeof failure)
        error_set(error, ERROR_INTERNAL, "the volume's file server ended at once");
    else if (failure == ENOSYS)
        error_set(error, ERROR_PRECONDITION,
                  "the agent in this snapshot is too old for volumes; stop and start its sandbox "
                  "and take a new one, or build its template again");
    else if (failure)
        error_set(error, ERROR_PRECONDITION, "%s", g_strerror(CLAMP(failure, 1, EHWPOISON)));
    else
        return g_steal_pointer(&server->jail);
    return NULL;
}

bool volume_server_may_retry(int tries, GError **error)
{
    if (tries >= START_TRIES || !error_is(*error, ERROR_INTERNAL))
        return false;
    g_clear_error(error);
    return true;
}

static bool run_copier(const OpenVolume *from, const OpenVolume *to, GError **error)
{
    g_autofree char *name = id_new("copier_");
    const int fds[] = {from->root_fd, to->root_fd};
    JailSpec spec = jail_for(name, fds, G_N_ELEMENTS(fds));
    spec.title = "cp";
    spec.bundle = copier_bundle;
    spec.arguments = ARGV("-R", "--no-dereference", "--preserve=mode,ownership,timestamps,links",
                          "--reflink=auto", "/proc/self/fd/3/.", "/proc/self/fd/4/");
    spec.may_end_at_once = true;
    g_autoptr(Jail) jail = jail_start(&spec, error);
    if (!jail)
        return false;
    /* It prints only failures, and would stall on a full pipe. */
    struct pollfd waits[] = {{jail->pid_fd, POLLIN}, {jail->output_fd, POLLIN}};
    if (deadline_poll(waits, G_N_ELEMENTS(waits), deadline_in(COPY_TIMEOUT)) <= 0)
        return fail(error, ERROR_TIMEOUT, "the copy has taken too long");
    if (waits[1].revents & POLLIN)
        deadline_wait_fd(deadline_in(SECONDS(1)), jail->pid_fd, POLLIN);
    else
        deadline_wait_fd(DEADLINE_NEVER, jail->pid_fd, POLLIN);
    siginfo_t ending = {0};
    waitid(P_PIDFD, (id_t)jail->pid_fd, &ending, WEXITED | WNOHANG | WNOWAIT);
    if (ending.si_pid && ending.si_code == CLD_EXITED && ending.si_status == 0)
        return true;
    char said[256] = "";
    (void)!read(jail->output_fd, said, sizeof said - 1);
    return fail(error, ERROR_PRECONDITION, "cannot copy the volume: %s",
                g_strdelimit(said, "\n", 0));
}

/* Reflinks still take room for their names. */
static bool check_disk(const Ledger *copy, int64_t used, bool has_reflinks, GError **error)
{
    Ledger disk = {copy->fd, INT64_MAX, disk_reserve()};
    if (ledger_room(&disk) > (has_reflinks ? 0 : used))
        return true;
    error_set(error, ERROR_CAPACITY, "the disk has no room for a copy of the volume");
    error_add_detail(error, "reason", "node_disk_capacity");
    return false;
}

bool volume_copy(const OpenVolume *from, const OpenVolume *to, GError **error)
{
    /* Real copies take turns, so that each is admitted on what the last one left. */
    static GMutex turn;
    g_autofree char *root = g_strdup_printf("/proc/self/fd/%d", to->root_fd);
    bool has_reflinks = storage_has_reflinks(root);
    g_autoptr(GMutexLocker) locker = has_reflinks ? NULL : g_mutex_locker_new(&turn);
    Ledger source = {from->ledger_fd};
    Ledger copy = {to->ledger_fd, to->limit};
    if ((errno = ledger_lock(&source)))
        return fail_errno(error, "cannot lock the volume");
    bool fits = source.counts.used <= to->limit ||
                fail(error, ERROR_INVALID, "the volume holds %" PRId64 " MiB, which do not fit",
                     (source.counts.used + MIB(1) - 1) >> 20);
    bool is_copied = fits && check_disk(&copy, source.counts.used, has_reflinks, error) &&
                     run_copier(from, to, error);
    ledger_unlock(&source);
    return is_copied && (((errno = ledger_store(&copy, (LedgerCounts){source.counts.used})) == 0 &&
                          syncfs(to->ledger_fd) == 0) ||
                         fail_errno(error, "cannot write the copy out"));
}
