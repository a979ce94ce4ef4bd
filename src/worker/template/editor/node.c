#include "worker/template/editor/node.h"

#include "worker/template/editor/reply.h"

#include <string.h>
#include <time.h>

#define FILE_BYTES_MAX (UINT64_C(1) << 43)

static void xattr_free(void *data)
{
    g_free(((Xattr *)data)->name);
    g_free(data);
}

void node_done(Node *node)
{
    g_clear_pointer(&node->target, g_free);
    g_clear_pointer(&node->xattrs, g_ptr_array_unref);
}

void node_add_xattr(Node *node, const char *name, const void *value, size_t size)
{
    Xattr *xattr = g_malloc(sizeof *xattr + size);
    xattr->name = g_strdup(name);
    xattr->size = size;
    if (size)
        memcpy(xattr->value, value, size);
    if (!node->xattrs)
        node->xattrs = g_ptr_array_new_with_free_func(xattr_free);
    g_ptr_array_add(node->xattrs, xattr);
}

Node node_new(mode_t mode, Owner owner)
{
    return (Node){.mode = mode, .owner = owner, .modified_at = time(NULL)};
}

static struct ext2_xattr_handle *open_xattrs(Disk *disk, Inode inode)
{
    struct ext2_xattr_handle *handle = NULL;
    disk_check(ext2fs_xattrs_open(disk, inode, &handle));
    disk_check(ext2fs_xattrs_read(handle));
    return handle;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the library's signature
static int add_name(char *name, G_GNUC_UNUSED char *value, G_GNUC_UNUSED size_t size, void *names)
{
    g_ptr_array_add(names, name);
    return 0;
}

/* By name, since only that call turns an access list into the form that the setter takes. */
static void read_xattrs(Disk *disk, Inode inode, Node *node)
{
    struct ext2_xattr_handle *handle = open_xattrs(disk, inode);
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    disk_check(ext2fs_xattrs_iterate(handle, add_name, names));
    for (size_t i = 0; i < names->len; i++) {
        g_autofree void *value = NULL;
        size_t size = 0;
        disk_check(ext2fs_xattr_get(handle, names->pdata[i], &value, &size));
        node_add_xattr(node, names->pdata[i], value, size);
    }
    disk_check(ext2fs_xattrs_close(&handle));
}

static void take_target(void *target, const void *piece, size_t size, G_GNUC_UNUSED uint64_t offset)
{
    g_free(*(char **)target);
    *(char **)target = g_strndup(piece, size);
}

static char *read_target(Disk *disk, Inode inode, struct ext2_inode *status)
{
    if (ext2fs_is_fast_symlink(status))
        return g_strndup((const char *)status->i_block, status->i_size);
    char *target = g_strdup("");
    node_read_pieces(disk, inode, take_target, (void *)&target);
    return target;
}

Node node_read(Disk *disk, Inode inode)
{
    struct ext2_inode status = disk_stat(disk, inode);
    Node node = {.mode = status.i_mode,
                 .owner = {(uint32_t)status.osd2.linux2.l_i_uid_high << 16 | status.i_uid,
                           (uint32_t)status.osd2.linux2.l_i_gid_high << 16 | status.i_gid},
                 .modified_at = (int32_t)status.i_mtime};
    if (S_ISLNK(node.mode))
        node.target = read_target(disk, inode, &status);
    /* Both of ext4's encodings agree with the low half of a dev_t. */
    if (S_ISCHR(node.mode) || S_ISBLK(node.mode))
        node.device = status.i_block[0] ? status.i_block[0] : status.i_block[1];
    read_xattrs(disk, inode, &node);
    return node;
}

void node_describe(Disk *disk, Inode inode, const Node *node)
{
    struct ext2_inode status = disk_stat(disk, inode);
    status.i_mode = (status.i_mode & S_IFMT) | (S_ISLNK(node->mode) ? 0777 : node->mode & 07777);
    status.i_uid = (uint16_t)node->owner.uid;
    status.i_gid = (uint16_t)node->owner.gid;
    ext2fs_set_i_uid_high(status, node->owner.uid >> 16);
    ext2fs_set_i_gid_high(status, node->owner.gid >> 16);
    status.i_atime = status.i_mtime = (uint32_t)CLAMP(node->modified_at, 0, INT32_MAX);
    disk_check(ext2fs_write_inode(disk, inode, &status));
    if (!node->xattrs)
        return;
    struct ext2_xattr_handle *handle = open_xattrs(disk, inode);
    for (size_t i = 0; i < node->xattrs->len; i++) {
        const Xattr *xattr = node->xattrs->pdata[i];
        disk_check(ext2fs_xattr_set(handle, xattr->name, xattr->value, xattr->size));
    }
    disk_check(ext2fs_xattrs_close(&handle));
}

static void make_plain_inode(Disk *disk, Inode inode, const Node *node)
{
    struct ext2_inode status = {.i_mode = (uint16_t)node->mode};
    if (S_ISREG(node->mode)) {
        ext2_extent_handle_t extents = NULL; /* opening them writes an empty tree */
        disk_check(ext2fs_extent_open2(disk, inode, &status, &extents));
        ext2fs_extent_free(extents);
    } else {
        status.i_block[node->device > UINT16_MAX] = (uint32_t)node->device;
    }
    disk_check(ext2fs_write_new_inode(disk, inode, &status));
    ext2fs_inode_alloc_stats2(disk, inode, +1, false);
}

static void make_link_inode(Disk *disk, Inode folder, Inode inode, const char *target)
{
    if (!target || !*target || strlen(target) >= DISK_BLOCK_SIZE)
        reply_with_error("a link's target is empty or too long");
    disk_check(ext2fs_symlink(disk, folder, inode, NULL, target));
    struct ext2_inode status = disk_stat(disk, inode);
    status.i_links_count = 0;
    disk_check(ext2fs_write_inode(disk, inode, &status));
}

Inode node_create(Disk *disk, Inode folder, const char *name, const Node *node)
{
    Inode inode = 0;
    disk_check(ext2fs_new_inode(disk, folder, (int)node->mode, NULL, &inode));
    if (S_ISDIR(node->mode) && disk_stat(disk, folder).i_links_count >= EXT2_LINK_MAX)
        reply_with_error("a folder holds over %d folders", EXT2_LINK_MAX - 2);
    if (S_ISDIR(node->mode))
        disk_check(ext2fs_mkdir(disk, folder, inode, NULL));
    else if (S_ISLNK(node->mode))
        make_link_inode(disk, folder, inode, node->target);
    else
        make_plain_inode(disk, inode, node);
    disk_link(disk, folder, name, inode);
    node_describe(disk, inode, node);
    return inode;
}

typedef struct {
    ext2_file_t file;
    PieceFunc take;
    void *data;
} Reading;

// NOLINTNEXTLINE(readability-non-const-parameter): the library's signature
static int read_block(G_GNUC_UNUSED Disk *disk, G_GNUC_UNUSED blk64_t *block, e2_blkcnt_t index,
                      G_GNUC_UNUSED blk64_t parent, G_GNUC_UNUSED int slot, void *data)
{
    const Reading *reading = data;
    char piece[DISK_BLOCK_SIZE];
    unsigned size = 0;
    uint64_t offset = (uint64_t)index * DISK_BLOCK_SIZE;
    disk_check(ext2fs_file_llseek(reading->file, offset, EXT2_SEEK_SET, NULL));
    disk_check(ext2fs_file_read(reading->file, piece, sizeof piece, &size));
    if (size)
        reading->take(reading->data, piece, size, offset);
    return 0;
}

uint64_t node_read_pieces(Disk *disk, Inode inode, PieceFunc take, void *data)
{
    Reading reading = {.take = take, .data = data};
    __u64 size = 0;
    disk_check(ext2fs_file_open(disk, inode, 0, &reading.file));
    disk_check(ext2fs_file_get_lsize(reading.file, &size));
    disk_check(ext2fs_block_iterate3(disk, inode, BLOCK_FLAG_READ_ONLY | BLOCK_FLAG_DATA_ONLY, NULL,
                                     read_block, &reading));
    disk_check(ext2fs_file_close(reading.file));
    return size;
}

ext2_file_t node_begin_writing(Disk *disk, Inode inode)
{
    ext2_file_t file = NULL;
    disk_check(ext2fs_file_open(disk, inode, EXT2_FILE_WRITE, &file));
    return file;
}

static void check_size(uint64_t size)
{
    if (size > FILE_BYTES_MAX)
        reply_with_error("the file is over %d TiB", (int)(FILE_BYTES_MAX >> 40));
}

bool node_piece_is_zeros(const void *piece, size_t size)
{
    static const char zeros[DISK_BLOCK_SIZE];
    return memcmp(piece, zeros, size) == 0;
}

void node_write_piece(void *file, const void *piece, size_t size, uint64_t offset)
{
    check_size(offset);
    disk_count_bytes(ext2fs_file_get_fs(file), size);
    for (size_t done = 0, part = 0; done < size; done += part) {
        const char *bytes = (const char *)piece + done;
        part = MIN(size - done, DISK_BLOCK_SIZE - (offset + done) % DISK_BLOCK_SIZE);
        if (node_piece_is_zeros(bytes, part))
            continue;
        disk_check(ext2fs_file_llseek(file, offset + done, EXT2_SEEK_SET, NULL));
        disk_check(ext2fs_file_write(file, bytes, (unsigned)part, NULL));
    }
}

void node_end_writing(ext2_file_t file, uint64_t size)
{
    check_size(size);
    disk_check(ext2fs_file_flush(file));
    disk_check(ext2fs_file_set_size2(file, (ext2_off64_t)size));
    disk_check(ext2fs_file_close(file));
}
