/* Changes, as a live stream or when the host asks for them. */
#include "agent/files/requests.h"
#include "agent/files/watcher.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define READS_AT_ONCE 16

typedef struct {
    FileRequest *request;
    bool wants_entries;
} Watch;

static void send_change(Watcher *watcher, ChangeKind kind, const char *path)
{
    const Watch *watch = watcher->data;
    FrameWriter *output = &watch->request->connection->output;
    const char *name = path + strlen(watch->request->path);
    struct stat status;
    bool has_entry = watch->wants_entries && kind != CHANGE_REMOVED && kind != CHANGE_RENAMED &&
                     lstat(path, &status) == 0;
    frame_begin(output, REPLY_CHANGE);
    frame_put_u32(output, kind);
    frame_put_string(output, path);
    frame_put_string(output, name[0] ? name + (name[0] == '/') : ".");
    frame_put_u32(output, has_entry);
    if (has_entry)
        entry_put(watch->request, path, &status);
    file_flush_if_full(watch->request);
}

void serve_watch(Connection *connection, Frame *frame)
{
    auto_request FileRequest request = {0};
    if (!file_request_begin(&request, connection, frame))
        return;
    uint32_t flags = frame_get_u32(frame);
    __attribute__((cleanup(watcher_done))) Watcher watcher = {
        -1, flags & FILE_RECURSIVE, send_change, .data = &(Watch){&request, flags & FILE_ENTRIES},
        .reports_owners = flags & FILE_OWNERS};
    if (!request_is_sound(connection, frame))
        return;
    if (!watcher_open(&watcher) || !watcher_add(&watcher, request.path)) {
        watcher_fail(&request, request.path);
        return;
    }
    reply_ok(connection);
    while (watcher.count > 0) {
        if (!connection_flush(connection) || !connection_await(connection, watcher.fd, POLLIN))
            return;
        watcher_read(&watcher);
    }
    frame_begin(&connection->output, FRAME_END);
}

/* Between requests, its changes wait in the kernel's queue. */
typedef struct {
    uint64_t id;
    char *path; /* NULL while the slot is free */
    Watcher watcher;
} KeptWatch;

static pthread_mutex_t kept_lock = PTHREAD_MUTEX_INITIALIZER;
static KeptWatch kept[KEPT_WATCHES_MAX];

static void close_kept(KeptWatch *watch)
{
    watcher_done(&watch->watcher);
    free(watch->path);
    watch->path = NULL;
}

static bool open_kept(FileRequest *request, uint64_t id, uint32_t flags)
{
    KeptWatch *watch = kept;
    while (watch->path)
        if (++watch == kept + KEPT_WATCHES_MAX)
            return reply_error(request->connection, EAGAIN, "the sandbox has %d watchers already",
                               KEPT_WATCHES_MAX);
    *watch = (KeptWatch){
        id,
        strdup(request->path),
        {-1, flags & FILE_RECURSIVE, send_change, .reports_owners = flags & FILE_OWNERS}};
    if (watch->path && watcher_open(&watch->watcher) && watcher_add(&watch->watcher, watch->path))
        return true;
    watcher_fail(request, request->path);
    close_kept(watch);
    return false;
}

static bool use_kept(FileRequest *request, uint64_t id, uint32_t flags, uint32_t action)
{
    KeptWatch *watch = kept;
    while (!watch->path || watch->id != id || strcmp(watch->path, request->path) != 0)
        if (++watch == kept + KEPT_WATCHES_MAX)
            return reply_error(request->connection, ESRCH, "no such watcher");
    if (action == KEPT_CLOSE) {
        close_kept(watch);
        return true;
    }
    watch->watcher.data = &(Watch){request, flags & FILE_ENTRIES};
    for (int i = 0; i < READS_AT_ONCE && watcher_read(&watch->watcher);)
        i++;
    watch->watcher.data = NULL;
    return true;
}

void serve_kept_watch(Connection *connection, Frame *frame)
{
    auto_request FileRequest request = {0};
    if (!file_request_begin(&request, connection, frame))
        return;
    uint32_t flags = frame_get_u32(frame);
    uint64_t id = frame_get_u64(frame);
    uint32_t action = frame_get_u32(frame);
    if (!request_is_sound(connection, frame))
        return;
    pthread_mutex_lock(&kept_lock);
    if (action == KEPT_OPEN ? open_kept(&request, id, flags)
                            : use_kept(&request, id, flags, action))
        reply_ok(connection);
    pthread_mutex_unlock(&kept_lock);
}
