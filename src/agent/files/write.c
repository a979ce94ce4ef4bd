/* Takes files from the host: single ones by path, or the members of a tree. */
#include "agent/files/draft.h"
#include "agent/files/request.h"
#include "agent/files/requests.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <linux/openat2.h>

#define LINKS_MAX 40
#define DIRECTORY_FLAGS (O_PATH | O_DIRECTORY | O_CLOEXEC)

typedef struct {
    uint32_t mode, flags;
    struct timespec times[2];
    const char *name, *link_target;
    const char **metadata;
} Put;

/* A new directory gets its permissions and time last, since filling it needs and changes them. */
typedef struct Unfinished {
    struct Unfinished *next;
    struct Unfinished *parent; /* NULL unless that is new too */
    mode_t mode;
    struct timespec times[2];
    char name[];
} Unfinished;

typedef struct {
    FileRequest request;
    uint32_t flags;
    int root; /* of a tree */
    Unfinished *unfinished;
    Unfinished *inside; /* the new directory that holds the member in hand, or NULL */
    int inside_fd;      /* of that, once a file has needed it */
    Unsynced unsynced;
    char *path; /* of the file in hand */
} Upload;

static void upload_done(Upload *upload)
{
    for (Unfinished *next = NULL; upload->unfinished; upload->unfinished = next) {
        next = upload->unfinished->next;
        free(upload->unfinished);
    }
    close_fd(&upload->root);
    close_fd(&upload->inside_fd);
    close_fd(&upload->unsynced.fd);
    free(upload->path);
    file_request_done(&upload->request);
}

static bool set_properties(int fd, const Put *put)
{
    if ((put->flags & PUT_MODE) && fchmod(fd, put->mode & ALLPERMS) < 0)
        return false;
    return !(put->flags & PUT_TIME) || futimens(fd, put->times) == 0;
}

static bool set_metadata(int fd, const char **metadata)
{
    for (; metadata[0] && metadata[1]; metadata += 2) {
        auto_free char *key = NULL;
        if (asprintf(&key, FILE_METADATA_PREFIX "%s", metadata[0]) < 0 ||
            fsetxattr(fd, key, metadata[1], strlen(metadata[1]), 0) < 0)
            return fail_with(errno == ENOSPC ? E2BIG : errno);
    }
    return true;
}

/* Up to the file's END. */
static bool receive_contents(Upload *upload, const Put *put, Draft *draft)
{
    if (!set_metadata(draft->fd, put->metadata))
        return false;
    for (Frame frame; connection_receive(upload->request.connection, &frame);) {
        if (frame.type == FRAME_END)
            return set_properties(draft->fd, put);
        if (frame.type != FRAME_DATA)
            break;
        if (!draft_write(draft, frame.unread, frame.unread_size))
            return false;
    }
    return fail_with(EPROTO);
}

/* The strings of `put` do not outlast the first DATA, so `name` must be kept elsewhere. */
static bool receive_file(Upload *upload, const Put *put, int directory, const char *name)
{
    DraftUse use = put->flags & PUT_APPEND ? DRAFT_APPEND : DRAFT_WRITE;
    if (upload->flags & FILE_EXCLUSIVE)
        use = DRAFT_CREATE;
    auto_draft Draft draft = {-1, directory, name, &upload->request};
    return draft_open(&draft, upload->root >= 0 ? DRAFT_EXTRACT : use) &&
           receive_contents(upload, put, &draft) && draft_commit(&draft, &upload->unsynced);
}

/* A new directory has no old file to keep and no reader yet. So its files need no draft, which
 * would take four times the system calls. */
static bool receive_new_file(Upload *upload, const Put *put, const char *name)
{
    int directory = upload->inside_fd;
    auto_fd int fd = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0)
        return errno == EEXIST && receive_file(upload, put, directory, name);
    if (receive_contents(upload, put, &(Draft){fd}))
        return true;
    int cause = errno;
    unlinkat(directory, name, 0);
    return fail_with(cause);
}

/* Where a write to `path` lands, for free(). The last link may lead to nothing yet. */
static char *follow_links(const char *path)
{
    char *current = strdup(path);
    for (int i = 0; current && i < LINKS_MAX; i++) {
        char target[PATH_MAX];
        ssize_t length = readlink(current, target, sizeof target);
        if (length <= 0)
            return current;
        auto_free char *link = current;
        int kept = target[0] == '/' ? 0 : (int)(strrchr(link, '/') + 1 - link);
        if (asprintf(&current, "%.*s%.*s", kept, link, (int)length, target) < 0)
            return NULL;
    }
    free(current);
    errno = ELOOP;
    return NULL;
}

static bool put_single(Upload *upload, const Put *put)
{
    upload->path = user_path(&upload->request.user, put->name);
    if (!upload->path || ((upload->flags & FILE_PARENTS) && !make_parents(upload->path)))
        return false;
    /* The kernel's own verdict on the links, which it refuses to follow in a place like /tmp. */
    struct stat status;
    bool follows = !(upload->flags & FILE_EXCLUSIVE);
    if (follows && stat(upload->path, &status) < 0 && errno != ENOENT)
        return false;
    auto_free char *end = follows ? follow_links(upload->path) : strdup(upload->path);
    char *name = end ? strrchr(end, '/') : NULL;
    if (!name || !(name[1] || fail_with(EISDIR)))
        return false;
    *name++ = '\0';
    auto_fd int directory = open(end[0] ? end : "/", DIRECTORY_FLAGS);
    return directory >= 0 && receive_file(upload, put, directory, name);
}

/* EXDEV if a link or a ".." leads out of the tree. */
static int open_inside(const Upload *upload, const char *name, int flags)
{
    bool is_whole_disk = strcmp(upload->request.path, "/") == 0;
    struct open_how how = {.flags = (uint64_t)flags,
                           .resolve = is_whole_disk ? RESOLVE_IN_ROOT : RESOLVE_BENEATH};
    int fd = -1;
    while ((fd = (int)syscall(SYS_openat2, upload->root, name, &how, sizeof how)) < 0 &&
           errno == EAGAIN)
        continue;
    return fd;
}

/* Opens the directory that holds `name`, making it if need be. */
/* NOLINTNEXTLINE(misc-no-recursion): the length of a path bounds it */
static int open_parent(const Upload *upload, char *name, const char **ret_leaf)
{
    char *slash = strrchr(name, '/');
    *ret_leaf = slash ? slash + 1 : name;
    if (!slash)
        return open_inside(upload, ".", DIRECTORY_FLAGS);
    *slash = '\0';
    int fd = open_inside(upload, name, DIRECTORY_FLAGS);
    if (fd < 0 && errno == ENOENT) {
        const char *leaf = NULL;
        auto_fd int above = open_parent(upload, name, &leaf);
        if (above >= 0 && (mkdirat(above, leaf, 0755) == 0 || errno == EEXIST))
            fd = open_inside(upload, name, DIRECTORY_FLAGS);
    }
    *slash = '/';
    return fd;
}

/* One that is there already is left as it is. */
static bool put_directory(Upload *upload, const Put *put, int parent, const char *leaf)
{
    if (mkdirat(parent, leaf, S_IRWXU) < 0) {
        auto_fd int existing =
            errno == EEXIST ? open_inside(upload, put->name, DIRECTORY_FLAGS) : -1;
        return existing >= 0;
    }
    Unfinished *directory = malloc(sizeof *directory + strlen(put->name) + 1);
    if (!directory)
        return false;
    *directory =
        (Unfinished){upload->unfinished, upload->inside, put->mode, {put->times[0], put->times[1]}};
    memcpy(directory->name, put->name, strlen(put->name) + 1);
    upload->unfinished = upload->inside = directory;
    close_fd(&upload->inside_fd);
    return true;
}

static bool finish_directories(const Upload *upload)
{
    for (const Unfinished *each = upload->unfinished; each; each = each->next) {
        auto_fd int fd = open_inside(upload, each->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0 || fchmod(fd, each->mode & ALLPERMS) < 0 || futimens(fd, each->times) < 0)
            return file_fail(&upload->request, "set the permissions of", each->name);
    }
    return true;
}

static bool put_link(const Upload *upload, const Put *put, int parent, const char *leaf)
{
    if (!(put->flags & PUT_HARD_LINK))
        return (unlinkat(parent, leaf, 0) == 0 || errno == ENOENT) &&
               symlinkat(put->link_target, parent, leaf) == 0 &&
               utimensat(parent, leaf, put->times, AT_SYMLINK_NOFOLLOW) == 0;
    if (strcmp(put->link_target, put->name) == 0)
        return true;
    auto_free char *target = strdup(put->link_target);
    const char *target_leaf = NULL;
    auto_fd int holder = target ? open_parent(upload, target, &target_leaf) : -1;
    return holder >= 0 && faccessat(holder, target_leaf, F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
           (unlinkat(parent, leaf, 0) == 0 || errno == ENOENT) &&
           linkat(holder, target_leaf, parent, leaf, 0) == 0;
}

/* Archives list a directory before its members, so a new one that holds `name` is one that we are
 * in. */
static void leave_for(Upload *upload, const char *name)
{
    const char *slash = strrchr(name, '/');
    size_t length = slash ? (size_t)(slash - name) : 0;
    while (upload->inside && (strlen(upload->inside->name) != length ||
                              memcmp(upload->inside->name, name, length) != 0)) {
        upload->inside = upload->inside->parent;
        close_fd(&upload->inside_fd);
    }
}

static bool put_member(Upload *upload, const Put *put)
{
    const char *root = upload->request.path;
    if (asprintf(&upload->path, "%s/%s", root[1] ? root : "", put->name) < 0) {
        upload->path = NULL;
        return false;
    }
    char *name = upload->path + strlen(upload->path) - strlen(put->name);
    const char *leaf = NULL;
    leave_for(upload, name);
    if (upload->inside && S_ISREG(put->mode) && !(put->flags & PUT_HARD_LINK)) {
        if (upload->inside_fd < 0 && ((upload->inside_fd = open_parent(upload, name, &leaf)) < 0 ||
                                      !unsynced_add(&upload->unsynced, upload->inside_fd, ".")))
            return false;
        upload->unsynced.count++;
        return receive_new_file(upload, put, strrchr(name, '/') + 1);
    }
    auto_fd int parent = open_parent(upload, name, &leaf);
    if (parent < 0)
        return false;
    if (S_ISLNK(put->mode) || (put->flags & PUT_HARD_LINK))
        return put_link(upload, put, parent, leaf) && unsynced_add(&upload->unsynced, parent, ".");
    if (S_ISDIR(put->mode))
        return put_directory(upload, put, parent, leaf) &&
               unsynced_add(&upload->unsynced, parent, ".");
    return receive_file(upload, put, parent, leaf);
}

static bool put_one(Upload *upload, Frame *frame)
{
    Put put = {.mode = frame_get_u32(frame)};
    put.flags = frame_get_u32(frame);
    int64_t time = (int64_t)frame_get_u64(frame);
    put.times[0].tv_nsec = UTIME_OMIT;
    put.times[1] = (struct timespec){time / 1000000, time < 0 ? 0 : time % 1000000 * 1000};
    put.name = frame_get_string(frame);
    put.link_target = frame_get_string(frame);
    auto_free const char **metadata = frame_get_strings(frame, (size_t)2 * FILE_METADATA_MAX);
    put.metadata = metadata;
    frame->is_bad |= frame->type != FRAME_PUT;
    Connection *connection = upload->request.connection;
    if (!request_is_sound(connection, frame))
        return false;

    free(upload->path);
    if (upload->root >= 0 ? put_member(upload, &put) : put_single(upload, &put))
        return true;
    const char *path = upload->path ? upload->path : "a file";
    if (errno == EXDEV)
        return reply_error(connection, EINVAL, "a link would take %.400s out of %.400s", path,
                           upload->request.path);
    return file_fail(&upload->request, "write", path);
}

static bool open_root(Upload *upload)
{
    const char *path = upload->request.path;
    if (!(upload->flags & FILE_TREE))
        return true;
    if (!(upload->flags & FILE_PARENTS) || make_directories(path, 0755))
        upload->root = open(path, DIRECTORY_FLAGS);
    return (upload->root >= 0 && unsynced_add(&upload->unsynced, upload->root, ".")) ||
           file_fail(&upload->request, "write to", path);
}

static bool finish(Upload *upload)
{
    return finish_directories(upload) &&
           (unsynced_flush(&upload->unsynced) ||
            file_fail(&upload->request, "write", upload->path ? upload->path : "a file"));
}

static bool receive_all(Connection *connection, Frame *frame)
{
    __attribute__((cleanup(upload_done))) Upload upload = {.root = -1, .inside_fd = -1};
    upload.unsynced = (Unsynced){&upload.request, -1};
    if (!file_request_begin(&upload.request, connection, frame))
        return false;
    upload.flags = frame_get_u32(frame);
    if (!request_is_sound(connection, frame) || !open_root(&upload))
        return false;
    while (connection_receive(connection, frame)) {
        if (frame->type == FRAME_END) {
            if (finish(&upload))
                frame_put_string(reply_ok(connection), upload.path);
            return true;
        }
        if (!put_one(&upload, frame))
            break;
    }
    return false;
}

void serve_write(Connection *connection, Frame *frame)
{
    /* A close with input unread is a reset, which could overtake the reason. */
    if (!receive_all(connection, frame))
        while (connection_receive(connection, frame))
            continue;
}
