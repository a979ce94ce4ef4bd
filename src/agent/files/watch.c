/* A live stream of changes. */
#include "agent/files/requests.h"
#include "agent/files/watcher.h"

#include <poll.h>
#include <string.h>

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
        -1, flags & FILE_RECURSIVE, send_change, .data = &(Watch){&request, flags & FILE_ENTRIES}};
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
