#include "worker/template/editor/disk.h"

#include "worker/template/editor/reply.h"

#include <string.h>

#define ENTRIES_MAX 4000000
#define DEPTH_MAX 512

void disk_check(errcode_t status)
{
    if (status == EXT2_ET_BLOCK_ALLOC_FAIL)
        reply_with_error("the files do not fit on the build's disk; give it a larger one");
    if (status == EXT2_ET_INODE_ALLOC_FAIL)
        reply_with_error("too many files for the build's disk; give it a larger one");
    if (status)
        reply_with_error("%s", error_message(status));
}

void disk_count_entry(int depth)
{
    static int count;
    if (++count > ENTRIES_MAX)
        reply_with_error("there are over %d files", ENTRIES_MAX);
    if (depth > DEPTH_MAX)
        reply_with_error("folders are nested over %d deep", DEPTH_MAX);
}

/* Images do not have one, and COPY must not find one in its context. */
static void remove_lost_and_found(Disk *disk)
{
    Inode folder = disk_lookup(disk, DISK_ROOT, "lost+found");
    g_autoptr(GPtrArray) entries = disk_is_folder(disk, folder) ? disk_list(disk, folder) : NULL;
    if (entries && entries->len == 0)
        disk_remove(disk, DISK_ROOT, "lost+found");
}

Disk *disk_open(int fd, bool is_writable)
{
    initialize_ext2_error_table();
    g_autofree char *name = g_strdup_printf("%d", fd);
    Disk *disk = NULL;
    int flags = EXT2_FLAG_64BITS | (is_writable ? EXT2_FLAG_RW : 0);
    disk_check(ext2fs_open(name, flags, 0, 0, unixfd_io_manager, &disk));
    if (ext2fs_has_feature_journal_needs_recovery(disk->super))
        reply_with_error("the sandbox did not shut down cleanly");
    if (disk->blocksize != DISK_BLOCK_SIZE || ext2fs_has_feature_inline_data(disk->super))
        reply_with_error("the filesystem's format has been changed");
    if (is_writable) {
        disk_check(ext2fs_read_bitmaps(disk));
        remove_lost_and_found(disk);
    }
    return disk;
}

void disk_close(Disk *disk)
{
    disk_check(ext2fs_close2(disk, EXT2_FLAG_FLUSH_NO_SYNC));
}

int64_t disk_used_bytes(Disk *disk)
{
    blk64_t blocks = ext2fs_blocks_count(disk->super) - ext2fs_free_blocks_count(disk->super);
    return (int64_t)(blocks * DISK_BLOCK_SIZE);
}

struct ext2_inode disk_stat(Disk *disk, Inode inode)
{
    struct ext2_inode status;
    disk_check(ext2fs_read_inode(disk, inode, &status));
    return status;
}

bool disk_is_folder(Disk *disk, Inode inode)
{
    return inode && S_ISDIR(disk_stat(disk, inode).i_mode);
}

static bool is_plain_name(const char *name)
{
    return *name && !strchr(name, '/') && !g_str_equal(name, ".") && !g_str_equal(name, "..");
}

// NOLINTNEXTLINE(readability-non-const-parameter): the library's signature
static int add_entry(struct ext2_dir_entry *found, G_GNUC_UNUSED int offset, G_GNUC_UNUSED int size,
                     G_GNUC_UNUSED char *block, void *entries)
{
    size_t length = (size_t)ext2fs_dirent_name_len(found);
    Entry *entry = g_malloc0(sizeof *entry + length + 1);
    entry->inode = found->inode;
    memcpy(entry->name, found->name, length);
    if (is_plain_name(entry->name))
        g_ptr_array_add(entries, entry);
    else
        g_free(entry);
    return 0;
}

static int compare_entries(const void *left, const void *right)
{
    return strcmp((*(Entry *const *)left)->name, (*(Entry *const *)right)->name);
}

GPtrArray *disk_list(Disk *disk, Inode folder)
{
    GPtrArray *entries = g_ptr_array_new_with_free_func(g_free);
    disk_check(ext2fs_dir_iterate(disk, folder, 0, NULL, add_entry, entries));
    g_ptr_array_sort(entries, compare_entries);
    return entries;
}

Inode disk_lookup(Disk *disk, Inode folder, const char *name)
{
    if (strlen(name) > EXT2_NAME_LEN)
        reply_with_error("a name is over %d bytes", EXT2_NAME_LEN);
    Inode inode = 0;
    errcode_t status = ext2fs_lookup(disk, folder, name, (int)strlen(name), NULL, &inode);
    if (status == EXT2_ET_FILE_NOT_FOUND)
        return 0;
    disk_check(status);
    return inode;
}

static int entry_type(mode_t mode)
{
    static const mode_t types[EXT2_FT_MAX] = {
        [EXT2_FT_REG_FILE] = S_IFREG, [EXT2_FT_DIR] = S_IFDIR,  [EXT2_FT_CHRDEV] = S_IFCHR,
        [EXT2_FT_BLKDEV] = S_IFBLK,   [EXT2_FT_FIFO] = S_IFIFO, [EXT2_FT_SOCK] = S_IFSOCK,
        [EXT2_FT_SYMLINK] = S_IFLNK,
    };
    for (int type = EXT2_FT_REG_FILE; type < EXT2_FT_MAX; type++)
        if (types[type] == (mode & S_IFMT))
            return type;
    reply_with_error("the file is of an unknown type");
}

void disk_link(Disk *disk, Inode folder, const char *name, Inode inode)
{
    struct ext2_inode status = disk_stat(disk, inode);
    errcode_t result = ext2fs_link(disk, folder, name, inode, entry_type(status.i_mode));
    if (result == EXT2_ET_DIR_NO_SPACE) {
        disk_check(ext2fs_expand_dir(disk, folder));
        result = ext2fs_link(disk, folder, name, inode, entry_type(status.i_mode));
    }
    disk_check(result);
    if (S_ISDIR(status.i_mode))
        return; /* it was made with its count */
    if (++status.i_links_count > EXT2_LINK_MAX)
        reply_with_error("a file has over %d names", EXT2_LINK_MAX);
    disk_check(ext2fs_write_inode(disk, inode, &status));
}

static void free_inode(Disk *disk, Inode inode)
{
    struct ext2_inode status = disk_stat(disk, inode);
    if (ext2fs_inode_has_valid_blocks2(disk, &status))
        disk_check(ext2fs_punch(disk, inode, NULL, NULL, 0, ~0ULL));
    disk_check(ext2fs_free_ext_attr(disk, inode, NULL));
    ext2fs_inode_alloc_stats2(disk, inode, -1, S_ISDIR(status.i_mode));
    disk_check(ext2fs_write_inode(disk, inode, &(struct ext2_inode){0}));
}

static void drop_link(Disk *disk, Inode inode, int depth)
{
    disk_count_entry(depth);
    struct ext2_inode status = disk_stat(disk, inode);
    if (S_ISDIR(status.i_mode)) {
        g_autoptr(GPtrArray) entries = disk_list(disk, inode);
        for (size_t i = 0; i < entries->len; i++)
            drop_link(disk, ((Entry *)entries->pdata[i])->inode, depth + 1);
    } else if (--status.i_links_count > 0) {
        disk_check(ext2fs_write_inode(disk, inode, &status));
        return;
    }
    free_inode(disk, inode);
}

void disk_remove(Disk *disk, Inode folder, const char *name)
{
    if (!is_plain_name(name))
        reply_with_error("`%s` cannot be removed", name);
    Inode inode = disk_lookup(disk, folder, name);
    if (!inode)
        return;
    disk_check(ext2fs_unlink(disk, folder, name, 0, 0));
    struct ext2_inode parent = disk_stat(disk, folder);
    if (disk_is_folder(disk, inode) && parent.i_links_count > 2) {
        parent.i_links_count--;
        disk_check(ext2fs_write_inode(disk, folder, &parent));
    }
    drop_link(disk, inode, 0);
}
