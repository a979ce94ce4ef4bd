/* The requests that deal in names, not contents. */
#include "agent/files/request.h"
#include "agent/files/requests.h"
#include "agent/files/unsynced.h"
#include "agent/files/walk.h"

#include <fcntl.h>
#include <string.h>

#define REMOVALS_PER_SIGN_OF_LIFE 256

void serve_stat(Connection *connection, Frame *frame)
{
    auto_request FileRequest request = {0};
    if (file_request_begin(&request, connection, frame))
        entry_reply(&request, request.path);
}

typedef struct {
    FileRequest *request;
    uint32_t depth;
    const char *after;
} Listing;

static bool is_within(const char *path, const char *directory)
{
    size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '/' || !path[length]);
}

static WalkStep list_one(Walk *walk, int directory, const char *name, const struct stat *status)
{
    (void)directory, (void)name;
    const Listing *listing = walk->data;
    WalkStep onward = walk->depth < listing->depth ? WALK_ON : WALK_SKIP;
    if (!listing_is_after(walk->path, listing->after))
        return is_within(listing->after, walk->path) ? onward : WALK_SKIP;
    frame_begin(&listing->request->connection->output, REPLY_ENTRY);
    entry_put(listing->request, walk->path, status);
    if (!file_flush_if_full(listing->request))
        return WALK_FAIL;
    return onward;
}

void serve_list(Connection *connection, Frame *frame)
{
    auto_request FileRequest request = {0};
    if (!file_request_begin(&request, connection, frame))
        return;
    Listing listing = {&request, frame_get_u32(frame)};
    listing.after = frame->unread_size ? frame_get_string(frame) : "";
    Walk walk = {list_one, .data = &listing, .skips_forbidden = true};
    if (!request_is_sound(connection, frame))
        return;
    if (listing.after[0] && !is_within(listing.after, request.path))
        reply_error(connection, EINVAL, "`cursor` did not come from a listing of this directory");
    else if (walk_directory(&walk, request.path, 0))
        reply_ok(connection);
    else
        file_fail(&request, "list", walk.path);
}

static bool is_directory(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

void serve_mkdir(Connection *connection, Frame *frame)
{
    auto_request FileRequest request = {0};
    if (!file_request_begin(&request, connection, frame))
        return;
    uint32_t flags = frame_get_u32(frame);
    if (!request_is_sound(connection, frame))
        return;
    bool is_new =
        (!(flags & FILE_PARENTS) || make_parents(request.path)) && mkdir(request.path, 0755) == 0;
    bool is_there =
        is_new || (errno == EEXIST && (is_directory(request.path) || fail_with(EEXIST)));
    if (!is_there || !sync_name(&request, request.path))
        file_fail(&request, "make the directory", request.path);
    else if (entry_reply(&request, request.path))
        frame_put_u32(reply_ok(connection), is_new);
}

typedef struct {
    Connection *connection;
    unsigned count;
} Removal;

static WalkStep remove_one(Walk *walk, int directory, const char *name, const struct stat *status)
{
    Removal *removal = walk->data;
    if (++removal->count % REMOVALS_PER_SIGN_OF_LIFE == 0 &&
        !connection_send_data(removal->connection, "", 0))
        return WALK_FAIL;
    /* An empty directory goes even if it may not be read, and a mount point fails as busy. */
    if (unlinkat(directory, name, S_ISDIR(status->st_mode) ? AT_REMOVEDIR : 0) == 0 ||
        errno == ENOENT)
        return WALK_SKIP;
    return errno == ENOTEMPTY ? WALK_ON : WALK_FAIL;
}

static bool remove_emptied(int directory, const char *name)
{
    return unlinkat(directory, name, AT_REMOVEDIR) == 0 || errno == ENOENT;
}

void serve_remove(Connection *connection, Frame *frame)
{
    auto_request FileRequest request = {0};
    if (!file_request_begin(&request, connection, frame))
        return;
    uint32_t flags = frame_get_u32(frame);
    if (!request_is_sound(connection, frame))
        return;
    Walk walk = {remove_one, remove_emptied, &(Removal){connection}};
    bool is_gone = remove(request.path) == 0 || errno == ENOENT ||
                   (errno == ENOTEMPTY && (flags & FILE_RECURSIVE) &&
                    walk_directory(&walk, request.path, O_NOFOLLOW) && rmdir(request.path) == 0);
    if (is_gone && sync_name(&request, request.path))
        reply_ok(connection);
    else
        file_fail(&request, "remove", walk.path[0] ? walk.path : request.path);
}

void serve_rename(Connection *connection, Frame *frame)
{
    auto_request FileRequest request = {0};
    if (!file_request_begin(&request, connection, frame))
        return;
    auto_free char *new_path = user_path(&request.user, frame_get_string(frame));
    uint32_t flags = frame_get_u32(frame);
    struct stat status;
    if (!request_is_sound(connection, frame))
        return;
    if (!new_path || lstat(request.path, &status) < 0)
        file_fail(&request, "rename", request.path);
    else if (((flags & FILE_PARENTS) && !make_parents(new_path)) ||
             rename(request.path, new_path) < 0 || !sync_name(&request, new_path))
        file_fail(&request, "rename it to", new_path);
    else
        entry_reply(&request, new_path);
}
