/* Sends a file, or a tree of them, to the host. */
#include "agent/files/request.h"
#include "agent/files/requests.h"
#include "agent/files/walk.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <time.h>

/* Up to this size a file is copied among the replies, to share packets with them. */
#define COPY_SIZE ((size_t)32 << 10)
#define VERSION_SIZE 96
#define TICK_WAIT_MAX_MS 50
#define OPEN_FLAGS (O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)

/* Returns how many bytes there were, or -1. */
static int64_t send_copies(const FileRequest *request, int fd, off_t offset, uint64_t most)
{
    char buffer[COPY_SIZE];
    uint64_t sent = 0;
    while (sent < most) {
        ssize_t count = pread(fd, buffer, MIN(sizeof buffer, most - sent), offset + (off_t)sent);
        if (count == 0)
            break;
        if (count < 0)
            return -1;
        frame_begin(&request->connection->output, FRAME_DATA);
        frame_put_rest(&request->connection->output, buffer, (size_t)count);
        sent += (uint64_t)count;
        if (!file_flush_if_full(request))
            return -1;
    }
    return (int64_t)sent;
}

/* A frame that cannot be completed leaves no way to say why, so that ends the connection. */
static bool send_pages(Connection *connection, int fd, off_t *offset, size_t size)
{
    const uint32_t header[] = {(uint32_t)size, FRAME_DATA};
    bool is_good = connection_flush(connection) &&
                   send(connection->fd, header, sizeof header, MSG_MORE) == sizeof header;
    for (off_t end = *offset + (off_t)size; is_good && *offset < end;)
        is_good = sendfile(connection->fd, fd, offset, (size_t)(end - *offset)) > 0;
    if (!is_good)
        shutdown(connection->fd, SHUT_RDWR);
    return is_good;
}

/* Exactly `size` bytes. ENODATA if the file has shrunk. */
static bool send_part(const FileRequest *request, int fd, off_t offset, uint64_t size)
{
    if (size <= COPY_SIZE) {
        int64_t sent = send_copies(request, fd, offset, size);
        return sent >= 0 && ((uint64_t)sent == size || fail_with(ENODATA));
    }
    for (off_t end = offset + (off_t)size; offset < end;)
        if (!send_pages(request->connection, fd, &offset,
                        MIN(FILE_CHUNK_SIZE, (size_t)(end - offset))))
            return false;
    return true;
}

static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

/* The kernel stamps each change with a clock that moves in ticks, and no call can set that stamp.
 * So it names one state of the file only once its tick is over, which this waits for. `version`
 * stays empty if the file has changed again by then. */
static void read_version(int fd, struct stat *status, char version[VERSION_SIZE])
{
    int64_t stamp = nanoseconds(status->st_ctim);
    for (int waited = 0;; waited++) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME_COARSE, &now);
        /* Some filesystems keep whole seconds. A stamp far ahead is from a clock since set back. */
        bool is_over = status->st_ctim.tv_nsec ? nanoseconds(now) > stamp
                                               : now.tv_sec > status->st_ctim.tv_sec;
        if (is_over || status->st_ctim.tv_sec > now.tv_sec + 1)
            break;
        if (waited == TICK_WAIT_MAX_MS)
            return;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    if (fstat(fd, status) == 0 && nanoseconds(status->st_ctim) == stamp)
        snprintf(version, VERSION_SIZE, "%jx-%jx-%" PRIx64 "-%jx", (uintmax_t)status->st_dev,
                 (uintmax_t)status->st_ino, (uint64_t)stamp, (uintmax_t)status->st_size);
}

static bool send_file(FileRequest *request, int64_t offset, uint64_t most, bool wants_version)
{
    /* Looking first keeps a device or a pipe from being opened at all. */
    struct stat status;
    if (stat(request->path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return reply_error(request->connection, EINVAL, "%.800s is not a regular file",
                           request->path);
    auto_fd int fd = open(request->path, OPEN_FLAGS);
    if (fd < 0 || fstat(fd, &status) < 0 || !(S_ISREG(status.st_mode) || fail_with(EISDIR)))
        return file_fail(request, "read", request->path);

    bool has_size = !is_on_virtual_filesystem(fd);
    char version[VERSION_SIZE] = "";
    if (has_size && wants_version)
        read_version(fd, &status, version);
    if (offset < 0)
        offset = has_size ? MAX(status.st_size + offset, 0) : 0;
    uint64_t size = MIN(most, (uint64_t)MAX(status.st_size - offset, 0));
    frame_begin(&request->connection->output, REPLY_ENTRY);
    entry_put(request, request->path, &status);
    FrameWriter *fields = reply_ok(request->connection);
    frame_put_u64(fields, (uint64_t)offset);
    frame_put_u64(fields, has_size ? size : FILE_SIZE_UNKNOWN);
    frame_put_string(fields, version);
    return (has_size ? send_part(request, fd, offset, size)
                     : send_copies(request, fd, offset, most) >= 0) ||
           file_fail(request, "read", request->path);
}

void serve_read(Connection *connection, Frame *frame)
{
    auto_request FileRequest request = {0};
    if (!file_request_begin(&request, connection, frame))
        return;
    int64_t offset = (int64_t)frame_get_u64(frame);
    uint64_t most = frame_get_u64(frame);
    bool wants_version = frame->unread_size > 0 && frame_get_u32(frame);
    if (request_is_sound(connection, frame) && send_file(&request, offset, most, wants_version))
        frame_begin(&connection->output, FRAME_END);
}

/* A member of a tree. Sockets, pipes and devices are left out. */
static bool send_member(FileRequest *request, int directory, const char *name, const char *label,
                        struct stat status)
{
    char target[PATH_MAX];
    bool is_file = S_ISREG(status.st_mode);
    bool is_link = S_ISLNK(status.st_mode);
    if (!is_file && !is_link && !S_ISDIR(status.st_mode))
        return true;
    ssize_t length = is_link ? readlinkat(directory, name, target, sizeof target - 1) : 0;
    auto_fd int fd = is_file ? openat(directory, name, OPEN_FLAGS | O_NOFOLLOW) : -1;
    if (length < 0 || (is_file && (fd < 0 || fstat(fd, &status) < 0)))
        return errno == ENOENT;
    target[length] = '\0';
    entry_reply_brief(request, label, &status, target);
    return (!is_file || send_part(request, fd, 0, (uint64_t)status.st_size)) &&
           file_flush_if_full(request);
}

typedef struct {
    FileRequest *request;
    size_t root_length;
} Tree;

static WalkStep send_visited(Walk *walk, int directory, const char *name, const struct stat *status)
{
    const Tree *tree = walk->data;
    char label[PATH_MAX + 1];
    snprintf(label, sizeof label, ".%s", walk->path + tree->root_length);
    return send_member(tree->request, directory, name, label, *status) ? WALK_ON : WALK_FAIL;
}

static WalkStep check_visited(Walk *walk, int directory, const char *name,
                              const struct stat *status)
{
    (void)walk;
    return !S_ISREG(status->st_mode) || faccessat(directory, name, R_OK, AT_EACCESS) == 0 ||
                   errno == ENOENT
               ? WALK_ON
               : WALK_FAIL;
}

static bool send_tree(FileRequest *request, const char *root)
{
    struct stat status;
    if (!root || lstat(root, &status) < 0)
        return file_fail(request, "read", request->path);
    bool is_directory = S_ISDIR(status.st_mode);
    if (!is_directory && !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode))
        return reply_error(request->connection, EINVAL, "%.800s is not a regular file", root);
    /* Once the stream has begun, the client can no longer be told what went wrong. */
    Walk check = {check_visited};
    if (is_directory && request->user.uid != 0 && !walk_directory(&check, root, O_NOFOLLOW))
        return file_fail(request, "read", check.path);
    if (!send_member(request, AT_FDCWD, root, is_directory ? "." : strrchr(request->path, '/') + 1,
                     status))
        return file_fail(request, "read", root);
    Walk walk = {send_visited, .data = &(Tree){request, root[1] ? strlen(root) : 0}};
    return !is_directory || walk_directory(&walk, root, O_NOFOLLOW) ||
           file_fail(request, "read", walk.path);
}

void serve_read_tree(Connection *connection, Frame *frame)
{
    auto_request FileRequest request = {0};
    if (!file_request_begin(&request, connection, frame))
        return;
    uint32_t flags = frame_get_u32(frame);
    auto_free char *root =
        flags & FILE_FOLLOW ? realpath(request.path, NULL) : strdup(request.path);
    if (request_is_sound(connection, frame) && send_tree(&request, root))
        frame_begin(&connection->output, FRAME_END);
}
