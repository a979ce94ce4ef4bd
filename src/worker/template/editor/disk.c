#include "worker/template/editor/disk.h"

#include "worker/template/editor/reply.h"

#include <string.h>

#define ENTRIES_MAX 4000000
#define DEPTH_MAX 512

/* Since a disk was last opened. */
static int entry_count;
static uint64_t byte_count;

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
    if (++entry_count > ENTRIES_MAX)
        reply_with_error("there are over %d files", ENTRIES_MAX);
    if (depth > DEPTH_MAX)
        reply_with_error("folders are nested over %d deep", DEPTH_MAX);
}

void disk_count_bytes(Disk *disk, size_t size)
{
    byte_count += size;
    if (byte_count / DISK_BLOCK_SIZE > ext2fs_blocks_count(disk->super))
        disk_check(EXT2_ET_BLOCK_ALLOC_FAIL);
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
    entry_count = 0;
    byte_count = 0;
    initialize_ext2_error_table();
    g_autofree char *name = g_strdup_printf("%d", fd);
    Disk *disk = NULL;
    int flags = EXT2_FLAG_64BITS | (is_writable ? EXT2_FLAG_RW : 0);
    disk_check(ext2fs_open(name, flags, 0, 0, unixfd_io_manager, &disk));
    if (ext2fs_has_feature_journal_needs_recovery(disk->super))
        reply_with_error("the sandbox did not shut down cleanly");
    if (disk->blocksize != DISK_BLOCK_SIZE || ext2fs_has_feature_inline_data(disk->super))
        reply_with_error("the filesystem's format has been changed");
    disk->priv_data = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref);
    if (is_writable) {
        disk_check(ext2fs_read_bitmaps(disk));
        remove_lost_and_found(disk);
    }
    return disk;
}

void disk_close(Disk *disk)
{
    g_hash_table_unref(disk->priv_data);
    disk_check(ext2fs_close2(disk, EXT2_FLAG_FLUSH_NO_SYNC));
}

void disk_trim(Disk *disk)
{
    blk64_t last = ext2fs_blocks_count(disk->super) - 1;
    blk64_t start = 0;
    for (blk64_t end = 0; end <= last && ext2fs_find_first_zero_block_bitmap2(disk->block_map, end,
                                                                              last, &start) == 0;) {
        if (ext2fs_find_first_set_block_bitmap2(disk->block_map, start, last, &end) != 0)
            end = last + 1;
        disk_check(io_channel_discard(disk->io, start, end - start));
    }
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
    g_ptr_array_add(entries, entry);
    return 0;
}

static GPtrArray *read_entries(Disk *disk, Inode folder)
{
    GPtrArray *entries = g_ptr_array_new_with_free_func(g_free);
    disk_check(ext2fs_dir_iterate(disk, folder, 0, NULL, add_entry, entries));
    return entries;
}

static int compare_entries(const void *left, const void *right)
{
    return strcmp((*(Entry *const *)left)->name, (*(Entry *const *)right)->name);
}

GPtrArray *disk_list(Disk *disk, Inode folder)
{
    GPtrArray *entries = read_entries(disk, folder);
    for (guint i = entries->len; i-- > 0;)
        if (!is_plain_name(((Entry *)entries->pdata[i])->name))
            g_ptr_array_remove_index_fast(entries, i);
    g_ptr_array_sort(entries, compare_entries);
    return entries;
}

/* From name to inode. The library would read the whole folder for each look-up. */
static GHashTable *names_in(Disk *disk, Inode folder)
{
    GHashTable *names = g_hash_table_lookup(disk->priv_data, GUINT_TO_POINTER(folder));
    if (names)
        return names;
    names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_hash_table_insert(disk->priv_data, GUINT_TO_POINTER(folder), names);
    g_autoptr(GPtrArray) entries = read_entries(disk, folder);
    for (size_t i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        g_hash_table_insert(names, g_strdup(entry->name), GUINT_TO_POINTER(entry->inode));
    }
    return names;
}

Inode disk_lookup(Disk *disk, Inode folder, const char *name)
{
    if (strlen(name) > EXT2_NAME_LEN)
        reply_with_error("a name is over %d bytes", EXT2_NAME_LEN);
    return GPOINTER_TO_UINT(g_hash_table_lookup(names_in(disk, folder), name));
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

static errcode_t add_name(Disk *disk, Inode folder, const char *name, Inode inode)
{
    return ext2fs_link(disk, folder, name, inode, entry_type(disk_stat(disk, inode).i_mode));
}

/* The first block of a folder that has an index. */
typedef struct {
    struct {
        uint32_t inode;
        uint16_t length, name_length_and_type;
        char name[4];
    } self, parent;
    struct ext2_dx_root_info info;
    struct ext2_dx_countlimit size;
    uint32_t first_leaf;
    struct ext2_dx_entry others[DISK_BLOCK_SIZE / sizeof(struct ext2_dx_entry) - 5];
} IndexRoot;
G_STATIC_ASSERT(sizeof(IndexRoot) == DISK_BLOCK_SIZE);

/* As the kernel does when a folder gets its second block. The library keeps an index up but never
 * starts one, and without it each new name, and each look-up in a guest, reads the whole folder. */
static void start_index(Disk *disk, Inode folder)
{
    g_autoptr(GPtrArray) entries = disk_list(disk, folder);
    blk64_t block = 0;
    IndexRoot root;
    disk_check(ext2fs_bmap2(disk, folder, NULL, NULL, 0, 0, NULL, &block));
    disk_check(ext2fs_read_dir_block4(disk, block, &root, 0, folder));
    bool has_checksum = ext2fs_has_feature_metadata_csum(disk->super);
    root = (IndexRoot){
        root.self,
        root.parent,
        {.hash_version = disk->super->s_def_hash_version, .info_length = sizeof root.info},
        {.limit = (uint16_t)(G_N_ELEMENTS(root.others) + 1 - has_checksum), .count = 1},
        .first_leaf = 1,
    };
    root.parent.length = DISK_BLOCK_SIZE - sizeof root.self;
    struct ext2_inode status = disk_stat(disk, folder);
    status.i_flags |= EXT2_INDEX_FL;
    disk_check(ext2fs_write_inode(disk, folder, &status));
    disk_check(ext2fs_write_dir_block4(disk, block, &root, 0, folder));
    for (size_t i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        disk_check(add_name(disk, folder, entry->name, entry->inode));
    }
}

void disk_link(Disk *disk, Inode folder, const char *name, Inode inode)
{
    errcode_t result = add_name(disk, folder, name, inode);
    if (result == EXT2_ET_DIR_NO_SPACE && !(disk_stat(disk, folder).i_flags & EXT2_INDEX_FL)) {
        disk_check(ext2fs_expand_dir(disk, folder));
        if (disk_stat(disk, folder).i_size == 2 * DISK_BLOCK_SIZE &&
            ext2fs_has_feature_dir_index(disk->super))
            start_index(disk, folder);
        result = add_name(disk, folder, name, inode);
    }
    disk_check(result);
    g_hash_table_insert(names_in(disk, folder), g_strdup(name), GUINT_TO_POINTER(inode));
    struct ext2_inode status = disk_stat(disk, inode);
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
    g_hash_table_remove(disk->priv_data, GUINT_TO_POINTER(inode));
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
    g_hash_table_remove(names_in(disk, folder), name);
    struct ext2_inode parent = disk_stat(disk, folder);
    if (disk_is_folder(disk, inode) && parent.i_links_count > 2) {
        parent.i_links_count--;
        disk_check(ext2fs_write_inode(disk, folder, &parent));
    }
    drop_link(disk, inode, 0);
}
