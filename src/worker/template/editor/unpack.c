#include "worker/template/editor/unpack.h"

#include "worker/template/editor/path.h"
#include "worker/template/editor/reply.h"

#include <archive_entry.h>
#include <string.h>

#define WHITEOUT ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"

typedef struct {
    Unpacking how;
    struct archive *reader;
    GHashTable *made; /* the names from this archive, which its own whiteouts leave alone */
} Unpacker;

struct archive *unpack_new_reader(void)
{
    struct archive *reader = archive_read_new();
    archive_read_support_filter_gzip(reader);
    archive_read_support_filter_zstd(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_bzip2(reader);
    archive_read_support_format_tar(reader);
    archive_read_support_format_empty(reader);
    return reader;
}

/* False at the end. A warning is for a name that is not ASCII, whose bytes are then kept. */
static bool check_read(struct archive *reader, int status)
{
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN && status != ARCHIVE_EOF) {
        const char *cause = archive_error_string(reader);
        reply_with_error("cannot read the tar archive: %s", cause ? cause : "it is damaged");
    }
    return status != ARCHIVE_EOF;
}

/* By name and not by inode, since a hard link can give a lower layer's file a new name. */
static char *name_key(Inode folder, const char *name)
{
    return g_strdup_printf("%u/%s", folder, name);
}

static bool hide(Unpacker *unpacker, Inode folder, const char *name, int depth);

/* True if anything is left. */
static bool hide_contents(Unpacker *unpacker, Inode folder, int depth)
{
    g_autoptr(GPtrArray) entries = disk_list(unpacker->how.disk, folder);
    bool keeps_any = false;
    for (size_t i = 0; i < entries->len; i++)
        keeps_any |= hide(unpacker, folder, ((Entry *)entries->pdata[i])->name, depth + 1);
    return keeps_any;
}

/* Removes what lower layers put at a name. True if anything is left. */
static bool hide(Unpacker *unpacker, Inode folder, const char *name, int depth)
{
    disk_count_entry(depth);
    Disk *disk = unpacker->how.disk;
    Inode inode = disk_lookup(disk, folder, name);
    bool is_kept = disk_is_folder(disk, inode) && hide_contents(unpacker, inode, depth);
    g_autofree char *key = name_key(folder, name);
    is_kept |= g_hash_table_contains(unpacker->made, key);
    if (!is_kept)
        disk_remove(disk, folder, name);
    return is_kept;
}

static void apply_whiteout(Unpacker *unpacker, const char *path, const char *name)
{
    g_autofree char *parent = g_path_get_dirname(path);
    Inode folder = path_find(unpacker->how.disk, DISK_ROOT, parent);
    const char *hidden = name + strlen(WHITEOUT);
    if (!*hidden || g_str_equal(hidden, ".") || g_str_equal(hidden, ".."))
        reply_with_error("the whiteout names no file");
    if (!disk_is_folder(unpacker->how.disk, folder))
        return;
    if (g_str_equal(name, OPAQUE_WHITEOUT))
        hide_contents(unpacker, folder, 0);
    else
        hide(unpacker, folder, hidden, 0);
}

static uint32_t checked_id(int64_t id)
{
    if (id < 0 || id >= UINT32_MAX)
        reply_with_error("the owner's number is out of range");
    return (uint32_t)id;
}

static Node describe(const Unpacker *unpacker, struct archive_entry *entry)
{
    Node node = {
        .mode = archive_entry_mode(entry),
        .owner = {checked_id(archive_entry_uid(entry)), checked_id(archive_entry_gid(entry))},
        .modified_at = archive_entry_mtime(entry),
        .device = archive_entry_rdev(entry),
        .target = g_strdup(archive_entry_symlink(entry)),
    };
    if (unpacker->how.owner)
        node.owner = *unpacker->how.owner;
    const char *name = NULL;
    const void *value = NULL;
    size_t size = 0;
    /* The others describe the machine that made the archive. */
    for (archive_entry_xattr_reset(entry);
         archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK;)
        if (g_str_equal(name, "security.capability") ||
            g_str_has_prefix(name, "system.posix_acl_") ||
            (g_str_has_prefix(name, "user.") && !g_str_has_prefix(name, "user.overlay.")))
            node_add_xattr(&node, name, value, size);
    return node;
}

static void write_contents(Unpacker *unpacker, Inode inode, struct archive_entry *entry)
{
    ext2_file_t file = node_begin_writing(unpacker->how.disk, inode);
    const void *piece = NULL;
    size_t size = 0;
    int64_t offset = 0;
    while (check_read(unpacker->reader,
                      archive_read_data_block(unpacker->reader, &piece, &size, &offset)))
        node_write_piece(file, piece, size, (uint64_t)offset);
    node_end_writing(file, (uint64_t)archive_entry_size(entry));
}

/* ".." cannot climb above the destination. */
static char *full_path(const Unpacker *unpacker, const char *path)
{
    g_autofree char *clean = g_canonicalize_filename(path, "/");
    return g_build_filename(unpacker->how.destination, clean, NULL);
}

static void add_hard_link(Unpacker *unpacker, const Place *place, const char *target)
{
    Disk *disk = unpacker->how.disk;
    g_autofree char *path = full_path(unpacker, target);
    Inode inode = path_locate(disk, DISK_ROOT, path, 0, (Owner){0}).inode;
    if (inode != place->inode) {
        /* The removal can take the target with it. */
        disk_remove(disk, place->folder, place->name);
        inode = path_locate(disk, DISK_ROOT, path, 0, (Owner){0}).inode;
    }
    if (!inode || disk_is_folder(disk, inode))
        reply_with_error("it is a hard link to `%s`, which is not a file", target);
    if (!disk_lookup(disk, place->folder, place->name))
        disk_link(disk, place->folder, place->name, inode);
}

static void add_entry(Unpacker *unpacker, const char *path, struct archive_entry *entry)
{
    Disk *disk = unpacker->how.disk;
    Owner owner = unpacker->how.owner ? *unpacker->how.owner : (Owner){0};
    Place place = path_locate(disk, DISK_ROOT, path, PATH_MAKE_PARENTS, owner);
    g_hash_table_add(unpacker->made, name_key(place.folder, place.name));
    if (archive_entry_hardlink(entry)) {
        add_hard_link(unpacker, &place, archive_entry_hardlink(entry));
        return;
    }
    g_auto(Node) node = describe(unpacker, entry);
    /* ADD goes through a link to a folder, such as /lib; a layer replaces it. */
    Inode present = S_ISDIR(node.mode) && !unpacker->how.is_layer ? path_find(disk, DISK_ROOT, path)
                                                                  : place.inode;
    if (S_ISDIR(node.mode) && disk_is_folder(disk, present)) {
        node_describe(disk, present, &node);
        return;
    }
    if (place.inode)
        disk_remove(disk, place.folder, place.name);
    Inode inode = node_create(disk, place.folder, place.name, &node);
    if (S_ISREG(node.mode))
        write_contents(unpacker, inode, entry);
}

static void unpack_entry(Unpacker *unpacker, struct archive_entry *entry)
{
    const char *given = archive_entry_pathname(entry);
    if (!given)
        reply_with_error("the archive has an entry with no name");
    reply_set_subject(given);
    disk_count_entry(0);
    g_autofree char *path = full_path(unpacker, given);
    g_autofree char *name = g_path_get_basename(path);
    if (unpacker->how.is_layer && g_str_has_prefix(name, WHITEOUT))
        apply_whiteout(unpacker, path, name);
    else if (!g_str_has_suffix(path, "/")) /* the destination itself stays as it is */
        add_entry(unpacker, path, entry);
}

void unpack(struct archive *reader, const Unpacking *unpacking)
{
    g_autoptr(GHashTable) made = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Unpacker unpacker = {*unpacking, reader, made};
    struct archive_entry *entry = NULL;
    while (check_read(reader, archive_read_next_header(reader, &entry)))
        unpack_entry(&unpacker, entry);
    archive_read_free(reader);
}
