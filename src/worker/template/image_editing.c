#include "worker/template/image_editing.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/id.h"
#include "base/stream.h"
#include "base/tool.h"
#include "model/fields.h"
#include "worker/jail/bundle.h"
#include "worker/jail/jail.h"
#include "worker/jail/network.h"
#include "worker/template/editor/editor.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define EDITOR_MEMORY_MIB 2048
#define EDITOR_TIMEOUT HOURS(1)

static const char *editor_bundle(GError **error)
{
    static GMutex lock;
    static char *digest;
    SCOPE_LOCK(&lock);
    if (!digest)
        digest = bundle_make((BundleFile[]){{"program", .embedded = embedded_editor}, {0}}, error);
    return digest;
}

static Jail *start_editor(const Editing *editing, int socket, GError **error)
{
    const char *bundle = editor_bundle(error);
    const char *target_path = editing->target ? editing->target : "/dev/null";
    const char *source_path = editing->source ? editing->source : "/dev/null";
    auto_fd int target = bundle ? file_open(target_path, O_RDWR, 0, error) : -1;
    auto_fd int source = target < 0 ? -1 : file_open(source_path, O_RDONLY, 0, error);
    auto_fd int network = source < 0 ? -1 : network_make(error);
    if (network < 0)
        return NULL;
    g_autofree char *name = id_new("editor_");
    const int fds[] = {socket, target, source};
    JailSpec spec = {
        .title = "space-editor",
        .name = name,
        .bundle = bundle,
        .arguments = ARGV(NULL),
        .network_fd = network,
        .limits = {.memory = MIB(EDITOR_MEMORY_MIB), .tasks = 4, .cpu_percent = 100},
        .file_size_max = lseek(target, 0, SEEK_END),
        .open_files_max = 32,
        .fds = fds,
        .fd_count = G_N_ELEMENTS(fds),
    };
    return jail_start(&spec, error);
}

/* Until the editor ends, so that nothing can change the disk after it has been judged. */
static bool await_end(const Editing *editing, const Jail *jail, GError **error)
{
    Deadline deadline = deadline_in(EDITOR_TIMEOUT);
    while (deadline_wait_fd(deadline_in(SECONDS(1)), jail->pid_fd, POLLIN) <= 0) {
        if (deadline_poll_ms(deadline) == 0)
            return fail(error, ERROR_TIMEOUT, "the disk editor took over an hour");
        if (editing->on_tick && !editing->on_tick(editing->data, error))
            return false;
    }
    return true;
}

char *editing_run(const Editing *editing, bool *ret_has_succeeded, GError **error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        error_set_errno(error, "socketpair");
        return NULL;
    }
    g_autoptr(Stream) stream = stream_new(ends[0]);
    g_autoptr(Jail) jail = start_editor(editing, ends[1], error);
    close(ends[1]);
    if (!jail || !stream_write(stream, editing->request, strlen(editing->request),
                               deadline_in(MINUTES(1)), error))
        return NULL;
    stream_end_writing(stream);
    if (!await_end(editing, jail, error))
        return NULL;

    guchar reply[EDITOR_REPLY_BYTES_MAX];
    ssize_t size = stream_read(stream, reply, sizeof reply, deadline_in(SECONDS(1)), NULL);
    if (size <= 0) {
        error_set(error, ERROR_INVALID,
                  "the disk editor gave up: its input is damaged, or needs over %d MiB of memory",
                  EDITOR_MEMORY_MIB);
        return NULL;
    }
    *ret_has_succeeded = reply[0] == EDITOR_SUCCEEDED;
    return g_base64_encode(reply + 1, (size_t)size - 1);
}
