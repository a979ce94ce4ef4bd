#include "worker/sandbox/trim.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "worker/runtime/agent_link.h"
#include "worker/sandbox/registry.h"
#include "worker/template/image.h"

#include <fcntl.h>
#include <sys/stat.h>

#define TRIM_TIMEOUT SECONDS(20)
#define PERIOD SECONDS(3)
/* A trim holds writers up, so it waits for a lull, but for a busy disk no longer than this. */
#define LULL SECONDS(2)
#define LULL_WAIT_MAX MINUTES(2)

static int64_t bytes_held(const char *path)
{
    struct stat status;
    return path && stat(path, &status) == 0 ? status.st_blocks * 512 : 0;
}

/* `range` is the guest's. Only whole units go, so no chunk of a snapshot's checksums is cut. */
static bool punch(int fd, LinkRange range, uint64_t disk_size, GError **error)
{
    if (range.start > disk_size || range.length > disk_size - range.start)
        return fail(error, ERROR_PROTOCOL, "the guest named blocks that its disk does not have");
    off_t start = (off_t)((range.start + LINK_TRIM_UNIT - 1) / LINK_TRIM_UNIT * LINK_TRIM_UNIT);
    off_t end = (off_t)((range.start + range.length) / LINK_TRIM_UNIT * LINK_TRIM_UNIT);
    off_t data = lseek(fd, start, SEEK_DATA);
    return data < 0 || data >= end ||
           fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, end - start) == 0 ||
           fail_errno(error, "cannot punch a hole");
}

/* After a wake, the snapshot that it woke from still shares those blocks. Only its memory is needed
 * now, and its disk as a hint of which checksums are known. A checkpoint stays whole even if it is
 * not retained: one that was evicted is retained again when it is next used. */
static int open_spent_disk(const LocalSandbox *sandbox)
{
    const Snapshot *snapshot = sandbox->snapshot;
    if (!snapshot || !g_str_has_prefix(snapshot->id, SLEEP_PREFIX) ||
        !g_str_equal(snapshot->manifest.owner, sandbox->id) || !snapshot_has_one_user(snapshot))
        return -1;
    g_autofree char *path = path_join(snapshot->folder, "disk");
    return file_open(path, O_RDWR, 0, NULL);
}

static bool trim_disk(const LocalSandbox *sandbox, const char *path, GError **error)
{
    Deadline deadline = deadline_in(TRIM_TIMEOUT);
    g_autoptr(Stream) agent = NULL;
    if (!agent_begin_trim(sandbox->vm, bytes_held(path), deadline, &agent, error))
        return false;
    if (!agent)
        return true;
    auto_fd int disk = file_open(path, O_RDWR, 0, error);
    auto_fd int spent_disk = open_spent_disk(sandbox);
    uint64_t size = (uint64_t)MIB(sandbox->shape.disk_mib);
    LinkRange range;
    while (disk >= 0 && stream_read_exact(agent, &range, sizeof range, deadline, error)) {
        if (range.length == 0)
            return stream_write(agent, &(LinkTrim){bytes_held(path)}, sizeof(LinkTrim), deadline,
                                error);
        if (deadline_poll_ms(deadline) == 0)
            return fail(error, ERROR_TIMEOUT, "the guest's list of free blocks does not end");
        if (!punch(disk, range, size, error))
            return false;
        if (spent_disk >= 0)
            punch(spent_disk, range, size, NULL);
    }
    return false;
}

static int64_t changed_at(const LocalSandbox *sandbox)
{
    g_autofree char *path = path_join(sandbox->folder, "disk");
    struct stat status = {0};
    stat(path, &status);
    return SECONDS(status.st_mtim.tv_sec) + status.st_mtim.tv_nsec / 1000;
}

void trim_sandbox(HeldSandbox *sandbox)
{
    if (sandbox->state != STATE_RUNNING || sandbox->is_fenced || !sandbox->vm->is_resizable)
        return;
    g_autofree char *path = path_join(sandbox->folder, "disk");
    g_autofree char *image = image_disk(sandbox->image, NULL);
    g_autoptr(GError) error = NULL;
    /* Most guests never write much, and need not be woken to say so. */
    if (ABS(bytes_held(path) - bytes_held(image)) >= LINK_TRIM_THRESHOLD) {
        if (!trim_disk(sandbox, path, &error))
            log_debug("cannot trim the disk of %s: %s", sandbox->id, error->message);
        sandbox_end_phase(sandbox, "trim");
    }
    sandbox->trim =
        (TrimState){error ? 0 : changed_at(sandbox), error ? clock_now() : 0, error != NULL};
}

static void visit(const char *id)
{
    g_autoptr(HeldSandbox) sandbox = registry_hold(id, NULL);
    int64_t change = sandbox ? changed_at(sandbox) : 0;
    if (!sandbox || change == sandbox->trim.change_seen)
        return;
    int64_t now = clock_now();
    TrimState *trim = &sandbox->trim;
    trim->due_since = trim->due_since ?: now;
    if ((now - change >= LULL && !trim->has_failed) || now - trim->due_since >= LULL_WAIT_MAX)
        trim_sandbox(sandbox);
}

/* It looks, since the kernel can only tell of every single write. */
static void *run(G_GNUC_UNUSED void *data)
{
    static Visitor visitor = {visit, .only_running = true};
    for (;;) {
        g_usleep(PERIOD);
        registry_visit(&visitor);
    }
    return NULL;
}

bool trim_start(GError **error)
{
    return thread_start("trim", run, NULL, error);
}
