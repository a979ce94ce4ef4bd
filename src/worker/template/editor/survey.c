#include "worker/template/editor/survey.h"

#include "worker/template/editor/path.h"
#include "worker/template/editor/selection.h"

#include <string.h>

static void hash_number(GChecksum *sum, uint64_t number)
{
    g_checksum_update(sum, (const guchar *)&number, sizeof number);
}

static void hash_bytes(GChecksum *sum, const void *data, size_t size)
{
    hash_number(sum, size);
    g_checksum_update(sum, data, (gssize)size);
}

static int compare_xattrs(const void *left, const void *right)
{
    return strcmp((*(Xattr *const *)left)->name, (*(Xattr *const *)right)->name);
}

/* Zeros are the same whether or not they have a block. */
static void hash_piece(void *sum, const void *piece, size_t size, uint64_t offset)
{
    if (node_piece_is_zeros(piece, size))
        return;
    hash_bytes(sum, piece, size);
    hash_number(sum, offset);
}

typedef struct {
    GChecksum *sum;
    Disk *disk;
    const Selection *selection;
} Hasher;

/* Each list ends with an empty item, so no two trees give the same bytes. */
static void hash_tree(const Hasher *hasher, const char *name, const char *kept, Inode inode,
                      int depth)
{
    disk_count_entry(depth);
    GChecksum *sum = hasher->sum;
    Disk *disk = hasher->disk;
    g_auto(Node) node = node_read(disk, inode);
    hash_bytes(sum, name, strlen(name));
    const uint64_t facts[] = {node.mode, node.owner.uid, node.owner.gid, node.device};
    hash_bytes(sum, facts, sizeof facts);
    /* On the disk their order depends on where each found room. */
    if (node.xattrs)
        g_ptr_array_sort(node.xattrs, compare_xattrs);
    for (size_t i = 0; node.xattrs && i < node.xattrs->len; i++) {
        const Xattr *xattr = node.xattrs->pdata[i];
        hash_bytes(sum, xattr->name, strlen(xattr->name) + 1);
        hash_bytes(sum, xattr->value, xattr->size);
    }
    hash_number(sum, 0);

    if (S_ISLNK(node.mode))
        hash_bytes(sum, node.target, strlen(node.target));
    uint64_t size = S_ISREG(node.mode) ? node_read_pieces(disk, inode, hash_piece, sum) : 0;
    g_autoptr(GPtrArray) entries = S_ISDIR(node.mode) ? disk_list(disk, inode) : NULL;
    for (size_t i = 0; entries && i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        g_autofree char *path = selection_enter(hasher->selection, disk, kept, entry);
        if (path)
            hash_tree(hasher, entry->name, path, entry->inode, depth + 1);
    }
    hash_number(sum, 0);
    hash_number(sum, size);
}

json_t *survey_digest(Disk *disk, const json_t *request)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
    g_auto(Selection) selection = selection_read(disk, request);
    for (size_t i = 0; i < selection.sources->len; i++) {
        const Source *source = selection.sources->pdata[i];
        hash_tree(&(Hasher){sum, disk, &selection}, source->path, source->kept,
                  path_source(disk, source->path), 0);
    }
    return json_pack("{s:s}", "digest", g_checksum_get_string(sum));
}

typedef struct {
    int64_t bytes;
    GHashTable *seen;
} Tally;

static void count_tree(Tally *tally, Disk *disk, Inode inode, int depth)
{
    disk_count_entry(depth);
    if (!g_hash_table_add(tally->seen, GUINT_TO_POINTER(inode)))
        return;
    struct ext2_inode status = disk_stat(disk, inode);
    tally->bytes += (int64_t)status.i_blocks * 512;
    g_autoptr(GPtrArray) entries = S_ISDIR(status.i_mode) ? disk_list(disk, inode) : NULL;
    for (size_t i = 0; entries && i < entries->len; i++)
        count_tree(tally, disk, ((Entry *)entries->pdata[i])->inode, depth + 1);
}

json_t *survey_size(Disk *disk)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    Tally tally = {.seen = seen};
    count_tree(&tally, disk, DISK_ROOT, 0);
    return json_pack("{s:I, s:I}", "file_bytes", (json_int_t)tally.bytes, "file_count",
                     (json_int_t)g_hash_table_size(seen));
}
