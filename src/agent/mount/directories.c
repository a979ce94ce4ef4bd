#include "agent/mount/directories.h"

#include "agent/mount/kernel.h"
#include "agent/mount/nodes.h"
#include "agent/mount/notifier.h"
#include "agent/mount/uplink.h"
#include "agent/system.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#define LISTING_SIZE_MAX 32768
/* What an entry with a name of ordinary length takes in a listing. */
#define USUAL_ENTRY_SIZE (FUSE_NAME_OFFSET_DIRENTPLUS + 8)

static int reply_entry(const Call *call, const Name *name)
{
    if (!name)
        return ENOMEM;
    struct fuse_entry_out entry = kernel_entry(call->mount, name);
    return kernel_reply(call, &entry, sizeof entry);
}

static Name *bind_file(const Call *call, const char *text, const ShareStat *status, uint64_t id)
{
    Nodes *nodes = &call->mount->nodes;
    Node *node = node_for(nodes, status, id);
    return node ? name_bind(nodes, call->node, text, node) : NULL;
}

static int ask_about(const Call *call, const char *text, ShareStat *ret)
{
    frame_put_string(uplink_begin(call->mount, SHARE_LOOK_UP, call->node, NULL), text);
    Reply reply = uplink_flush(call->mount);
    *ret = share_get_stat(&reply.fields);
    return reply_outcome(&reply);
}

int handle_lookup(const Call *call)
{
    const char *text = call->body;
    Node *directory = call->node;
    if (strlen(text) > NAME_MAX)
        return ENAMETOOLONG;
    const Name *known = name_find(directory, text);
    ShareStat status;
    int error =
        directory->is_complete && !(known && known->node) ? ENOENT : ask_about(call, text, &status);
    if (!error)
        return reply_entry(call, bind_file(call, text, &status, 0));
    if (error != ENOENT)
        return error;
    return reply_entry(call, name_bind(&call->mount->nodes, directory, text, NULL));
}

static void forget(Mount *mount, uint64_t id, uint64_t count)
{
    Node *node = node_find(&mount->nodes, id);
    if (!node || id == FUSE_ROOT_ID || (node->lookups -= count) > 0)
        return;
    if (S_ISDIR(node->status.mode) && !node->is_removed)
        uplink_begin(mount, SHARE_CLOSE, node, NULL);
    node_free(&mount->nodes, node);
}

int handle_forget(const Call *call)
{
    const struct fuse_forget_in *request = call->body;
    forget(call->mount, call->header->nodeid, request->nlookup);
    return REPLIED;
}

int handle_batch_forget(const Call *call)
{
    const struct fuse_batch_forget_in *request = call->body;
    const struct fuse_forget_one *items = (const void *)(request + 1);
    for (uint32_t i = 0; i < request->count; i++)
        forget(call->mount, items[i].nodeid, items[i].nlookup);
    return REPLIED;
}

/* Adds the server's next entry at `at`. Returns its size, or 0 if it does not fit. */
static size_t put_listed(const Call *call, Frame *listing, char *at, size_t room)
{
    const char *text = frame_get_string(listing);
    struct fuse_direntplus listed = {.dirent = {.off = frame_get_u64(listing)}};
    ShareStat status = share_get_stat(listing);
    listed.dirent.ino = status.identity.inode;
    listed.dirent.namelen = (uint32_t)strlen(text);
    listed.dirent.type = (status.mode & S_IFMT) >> 12;
    size_t size = FUSE_DIRENTPLUS_SIZE(&listed);
    if (listing->is_bad || size > room)
        return 0;
    const Name *own_name = LIST_FIRST(&call->node->names);
    if (strcmp(text, "..") == 0) {
        if (own_name)
            listed.dirent.ino = own_name->directory->status.identity.inode;
    } else if (strcmp(text, ".") != 0) {
        const Name *name = bind_file(call, text, &status, 0);
        if (name)
            listed.entry_out = kernel_entry(call->mount, name);
    }
    memset(at, 0, size);
    memcpy(at, &listed, FUSE_NAME_OFFSET_DIRENTPLUS);
    memcpy(at + FUSE_NAME_OFFSET_DIRENTPLUS, text, listed.dirent.namelen);
    return size;
}

int handle_readdirplus(const Call *call)
{
    const struct fuse_read_in *request = call->body;
    size_t room = request->size < LISTING_SIZE_MAX ? request->size : LISTING_SIZE_MAX;
    FrameWriter *fields = uplink_begin(call->mount, SHARE_LIST, call->node, NULL);
    frame_put_u64(fields, request->offset);
    frame_put_u32(fields, (uint32_t)(room / USUAL_ENTRY_SIZE));
    Reply reply = uplink_flush(call->mount);
    if (reply.error)
        return reply.error;
    call->node->is_invalidated = false;
    char listing[LISTING_SIZE_MAX];
    size_t size = 0;
    for (size_t added = 1; added > 0 && reply.fields.unread_size > 0; size += added)
        added = put_listed(call, &reply.fields, listing + size, room - size);
    return reply.fields.is_bad && size == 0 ? EIO : kernel_reply(call, listing, size);
}

int handle_readlink(const Call *call)
{
    uplink_begin(call->mount, SHARE_READ_LINK, call->node, NULL);
    Reply reply = uplink_flush(call->mount);
    const char *target = frame_get_string(&reply.fields);
    int error = reply_outcome(&reply);
    return error ? error : kernel_reply(call, target, strlen(target));
}

static void take_directory_status(Node *directory, Reply *reply)
{
    ShareStat status = share_get_stat(&reply->fields);
    if (reply->fields.is_bad)
        directory->is_current = false;
    else
        node_set_status(directory, &status);
}

/* Sends a request that makes the name `text` for a file of this `mode`, and gives its status. */
static int finish_making(const Call *call, const char *text, uint32_t mode, ShareStat *ret,
                         bool *ret_was_repeated)
{
    Reply reply = uplink_flush(call->mount);
    take_directory_status(call->node, &reply);
    *ret = share_get_stat(&reply.fields);
    if (reply.error != EEXIST)
        return reply_outcome(&reply);
    call->node->is_complete = false;
    *ret_was_repeated = reply.is_repeat && ask_about(call, text, ret) == 0 &&
                        (ret->mode & S_IFMT) == (mode & S_IFMT);
    return *ret_was_repeated ? 0 : EEXIST;
}

/* A regular file stays open on the server if `is_opened`. */
static int make(const Call *call, const char *text, uint32_t mode, const char *link_target,
                bool is_opened, Name **ret)
{
    Mount *mount = call->mount;
    const ShareStat *parent = &call->node->status;
    bool inherits = parent->mode & S_ISGID;
    uint64_t id = node_reserve_id(&mount->nodes);
    FrameWriter *fields = uplink_begin(mount, SHARE_MAKE, call->node, NULL);
    frame_put_string(fields, text);
    frame_put_u32(fields, inherits && S_ISDIR(mode) ? mode | S_ISGID : mode);
    frame_put_u32(fields, owner_to_server(call->header->uid, mount->uid));
    frame_put_u32(fields, inherits ? parent->gid : owner_to_server(call->header->gid, mount->gid));
    frame_put_string(fields, link_target);
    frame_put_u64(fields, is_opened ? id : 0);
    ShareStat status;
    bool was_repeated = false;
    int error = finish_making(call, text, mode, &status, &was_repeated);
    if (error || (was_repeated && S_ISREG(mode) && status.size > 0))
        return error ? error : EEXIST;
    *ret = bind_file(call, text, &status, id);
    if (!*ret)
        return ENOMEM;
    (*ret)->node->is_open_there = is_opened && !was_repeated;
    return 0;
}

int handle_create(const Call *call)
{
    const struct fuse_create_in *request = call->body;
    auto_free Handle *handle = calloc(1, sizeof *handle);
    Name *name = NULL;
    int error =
        handle ? make(call, (const char *)(request + 1), request->mode, "", true, &name) : ENOMEM;
    /* Someone else has just made it. The kernel looks again, and checks the permissions. */
    if (error)
        return error == EEXIST && !(request->flags & O_EXCL) ? ESTALE : error;
    *handle = (Handle){.writes = true, .is_creator = true};
    LIST_INSERT_HEAD(&name->node->handles, handle, of_node);
    struct {
        struct fuse_entry_out entry;
        struct fuse_open_out open;
    } reply = {kernel_entry(call->mount, name), {(uintptr_t)handle, FOPEN_KEEP_CACHE}};
    handle = NULL;
    return kernel_reply(call, &reply, sizeof reply);
}

static int make_and_reply(const Call *call, const char *text, uint32_t mode, const char *target)
{
    Name *name = NULL;
    int error = make(call, text, mode, target, false, &name);
    return error ? error : reply_entry(call, name);
}

int handle_mknod(const Call *call)
{
    const struct fuse_mknod_in *request = call->body;
    return make_and_reply(call, (const char *)(request + 1), request->mode, "");
}

int handle_symlink(const Call *call)
{
    const char *text = call->body;
    return make_and_reply(call, text, S_IFLNK | ACCESSPERMS, text + strlen(text) + 1);
}

static void note_if_empty(__attribute__((unused)) Mount *mount, Node *directory,
                          __attribute__((unused)) Frame *request, Reply *reply)
{
    int count = 0;
    for (; reply->fields.unread_size > 0 && !reply->fields.is_bad; count++) {
        frame_get_string(&reply->fields);
        frame_get_u64(&reply->fields);
        share_get_stat(&reply->fields);
    }
    if (directory)
        directory->is_complete = directory->is_watched && !reply->fields.is_bad && count == 2;
}

/* A new directory is about to be filled. If it is seen to hold only "." and "..", no name in it
 * need be asked about before it is made. */
int handle_mkdir(const Call *call)
{
    const struct fuse_mkdir_in *request = call->body;
    Name *name = NULL;
    int error = make(call, (const char *)(request + 1), S_IFDIR | request->mode, "", false, &name);
    if (error)
        return error;
    FrameWriter *fields = uplink_begin(call->mount, SHARE_LIST, name->node, note_if_empty);
    frame_put_u64(fields, 0);
    frame_put_u32(fields, 3);
    return reply_entry(call, name);
}

int handle_link(const Call *call)
{
    const struct fuse_link_in *request = call->body;
    const char *text = (const char *)(request + 1);
    Node *file = node_find(&call->mount->nodes, request->oldnodeid);
    if (!file)
        return ESTALE;
    FrameWriter *fields = uplink_begin(call->mount, SHARE_LINK, call->node, NULL);
    frame_put_string(fields, text);
    node_put_target(fields, file, false);
    ShareStat status;
    int error = finish_making(call, text, file->status.mode, &status, &(bool){false});
    if (error || !share_is_same_file(status.identity, file->status.identity))
        return error ? error : EEXIST;
    node_set_status(file, &status);
    return reply_entry(call, name_bind(&call->mount->nodes, call->node, text, file));
}

static Node *node_named(const Node *directory, const char *text)
{
    const Name *name = name_find(directory, text);
    return name ? name->node : NULL;
}

static void note_lost_name(Node *node)
{
    if (!node)
        return;
    node->is_current = false;
    node->status.links =
        S_ISDIR(node->status.mode) || !node->status.links ? 0 : node->status.links - 1;
    node->is_removed = node->status.links == 0;
}

int handle_remove(const Call *call)
{
    const char *text = call->body;
    FrameWriter *fields = uplink_begin(call->mount, SHARE_REMOVE, call->node, NULL);
    frame_put_string(fields, text);
    frame_put_u32(fields, call->header->opcode == FUSE_RMDIR);
    Reply reply = uplink_flush(call->mount);
    take_directory_status(call->node, &reply);
    if (reply.error && !(reply.error == ENOENT && reply.is_repeat))
        return reply.error;
    note_lost_name(node_named(call->node, text));
    name_bind(&call->mount->nodes, call->node, text, NULL);
    return 0;
}

/* The kernel moves its own entry to this name, and trusts it there as far as it did before. */
static void bind_moved(Mount *mount, Node *directory, const char *text, Node *node,
                       bool was_trusted)
{
    Name *name = name_bind(&mount->nodes, directory, text, node);
    if (node)
        node->is_current = false;
    else
        directory->is_complete = false;
    if (!node || !name || (was_trusted && !name->is_trusted))
        notify_name(mount, directory, text);
}

int handle_rename(const Call *call)
{
    Mount *mount = call->mount;
    const struct fuse_rename2_in *request = call->body;
    bool has_flags = call->header->opcode == FUSE_RENAME2;
    uint32_t flags = has_flags ? request->flags : 0;
    const char *text =
        (const char *)request + (has_flags ? sizeof *request : sizeof(struct fuse_rename_in));
    const char *new_text = text + strlen(text) + 1;
    Node *destination = node_find(&mount->nodes, request->newdir);
    if (!destination)
        return ESTALE;
    FrameWriter *fields = uplink_begin(mount, SHARE_RENAME, call->node, NULL);
    frame_put_string(fields, text);
    node_put_target(fields, destination, false);
    frame_put_string(fields, new_text);
    frame_put_u32(fields, flags);
    if (flags & RENAME_EXCHANGE)
        uplink_forbid_repeat(mount);
    Reply reply = uplink_flush(mount);
    take_directory_status(call->node, &reply);
    take_directory_status(destination, &reply);
    if (reply.error && !(reply.error == ENOENT && reply.is_repeat))
        return reply.error;

    Node *moved = node_named(call->node, text);
    Node *replaced = node_named(destination, new_text);
    name_bind(&mount->nodes, call->node, text, NULL);
    bind_moved(mount, destination, new_text, moved, call->node->is_watched);
    if (flags & RENAME_EXCHANGE)
        bind_moved(mount, call->node, text, replaced, destination->is_watched);
    else if (replaced != moved)
        note_lost_name(replaced);
    return 0;
}
