#include "worker/template/editor/copy.h"

#include "model/template/file_mode.h"
#include "worker/template/editor/path.h"
#include "worker/template/editor/reply.h"
#include "worker/template/editor/selection.h"
#include "worker/template/editor/unpack.h"

#include <string.h>

typedef struct {
    Disk *source, *target;
    const char *destination;
    bool has_many_sources, keeps_owners, has_owner, has_mode, extracts, keeps_parents;
    Owner owner;
    mode_t mode;
    const char *symbolic_mode;
    Selection selection;
    GHashTable *copies; /* of files that have several names, from inode to inode */
} Copier;

static void adjust(const Copier *copier, Node *node)
{
    if (copier->has_owner || !copier->keeps_owners)
        node->owner = copier->owner;
    if (copier->has_mode)
        node->mode = (node->mode & S_IFMT) | copier->mode;
    if (copier->symbolic_mode && !file_mode_apply(copier->symbolic_mode, &node->mode))
        reply_with_error("the mode is malformed");
}

static void make_way(Copier *copier, const Place *place)
{
    if (disk_is_folder(copier->target, place->inode))
        reply_with_error("a file cannot replace the folder `%s`", place->name);
    if (place->inode)
        disk_remove(copier->target, place->folder, place->name);
}

static void copy_file(Copier *copier, Inode from, const Node *node, const Place *place)
{
    make_way(copier, place);
    Inode earlier = GPOINTER_TO_UINT(g_hash_table_lookup(copier->copies, GUINT_TO_POINTER(from)));
    if (earlier) {
        disk_link(copier->target, place->folder, place->name, earlier);
        return;
    }
    Inode inode = node_create(copier->target, place->folder, place->name, node);
    if (disk_stat(copier->source, from).i_links_count > 1)
        g_hash_table_insert(copier->copies, GUINT_TO_POINTER(from), GUINT_TO_POINTER(inode));
    if (S_ISREG(node->mode)) {
        ext2_file_t file = node_begin_writing(copier->target, inode);
        node_end_writing(file, node_read_pieces(copier->source, from, node_write_piece, file));
    }
}

static Inode enter_folder(Copier *copier, const Node *node, const Place *place)
{
    if (!place->inode)
        return node_create(copier->target, place->folder, place->name, node);
    Inode folder = path_find(copier->target, place->folder, place->name);
    if (!disk_is_folder(copier->target, folder))
        reply_with_error("a folder cannot replace the file `%s`", place->name);
    node_describe(copier->target, folder, node);
    return folder;
}

static void copy_contents(Copier *copier, Inode from, const char *kept, Inode to, int depth)
{
    g_autoptr(GPtrArray) entries = disk_list(copier->source, from);
    for (size_t i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        disk_count_entry(depth);
        g_autofree char *path = selection_enter(&copier->selection, copier->source, kept, entry);
        if (!path)
            continue;
        g_auto(Node) node = node_read(copier->source, entry->inode);
        adjust(copier, &node);
        Place place = path_locate(copier->target, to, entry->name, 0, copier->owner);
        if (S_ISDIR(node.mode))
            copy_contents(copier, entry->inode, path, enter_folder(copier, &node, &place),
                          depth + 1);
        else
            copy_file(copier, entry->inode, &node, &place);
    }
}

void copy_tree(Disk *source, const char *from, Disk *target, const char *to)
{
    reply_set_subject(from);
    g_autoptr(GHashTable) copies = g_hash_table_new(NULL, NULL);
    Copier copier = {source, target, .keeps_owners = true, .copies = copies};
    Inode inode = path_find(source, DISK_ROOT, from);
    if (!inode)
        reply_with_error("there is no such file (or .dockerignore leaves it out)");
    g_auto(Node) node = node_read(source, inode);
    Place place = path_locate(target, DISK_ROOT, to, PATH_MAKE_PARENTS, (Owner){0});
    if (S_ISDIR(node.mode))
        copy_contents(&copier, inode, "", enter_folder(&copier, &node, &place), 0);
    else
        copy_file(&copier, inode, &node, &place);
}

static Place place_for_file(const Copier *copier, const char *name)
{
    Disk *target = copier->target;
    const char *destination = copier->destination;
    if (g_str_has_suffix(destination, "/") ||
        disk_is_folder(target, path_find(target, DISK_ROOT, destination)))
        return path_locate(target, path_make_folder(target, DISK_ROOT, destination, copier->owner),
                           name, 0, copier->owner);
    if (copier->has_many_sources)
        reply_with_error("with several sources, the destination must end with a slash");
    return path_locate(target, DISK_ROOT, destination, PATH_FOLLOW | PATH_MAKE_PARENTS,
                       copier->owner);
}

typedef struct {
    ext2_file_t file;
    char buffer[16 * DISK_BLOCK_SIZE];
} ArchiveInput;

static la_ssize_t read_archive(G_GNUC_UNUSED struct archive *reader, void *data, const void **ret)
{
    ArchiveInput *input = data;
    unsigned size = 0;
    disk_check(ext2fs_file_read(input->file, input->buffer, sizeof input->buffer, &size));
    *ret = input->buffer;
    return size;
}

static struct archive *open_archive(ArchiveInput *input)
{
    struct archive *reader = unpack_new_reader();
    disk_check(ext2fs_file_llseek(input->file, 0, EXT2_SEEK_SET, NULL));
    archive_read_open(reader, input, NULL, read_archive, NULL);
    return reader;
}

/* False if the file is not a tar archive, which its contents decide. */
static bool extract(const Copier *copier, Inode inode)
{
    g_autofree ArchiveInput *input = g_new(ArchiveInput, 1);
    disk_check(ext2fs_file_open(copier->source, inode, 0, &input->file));
    struct archive *probe = open_archive(input);
    struct archive_entry *entry = NULL;
    int status = archive_read_next_header(probe, &entry);
    archive_read_free(probe);
    bool is_archive = status == ARCHIVE_OK || status == ARCHIVE_WARN;
    if (is_archive)
        unpack(open_archive(input),
               &(Unpacking){copier->target, copier->destination,
                            .owner = copier->has_owner ? &copier->owner : NULL});
    disk_check(ext2fs_file_close(input->file));
    return is_archive;
}

/* Makes the first `length` bytes of what is kept of the source's path below the destination, with
 * the modes that those folders have in the source. One that is there stays as it is. */
static Inode copy_parents(Copier *copier, const Source *source, size_t length)
{
    Inode folder = path_make_folder(copier->target, DISK_ROOT, copier->destination, copier->owner);
    for (const char *at = source->kept; at < source->kept + length; at++) {
        g_autofree char *name = g_strndup(at, strcspn(at, "/"));
        at += strlen(name);
        g_autofree char *path = g_strndup(source->path, (size_t)(at - source->path));
        g_auto(Node) node = node_read(copier->source, path_source(copier->source, path));
        adjust(copier, &node);
        Place place = path_locate(copier->target, folder, name, 0, copier->owner);
        folder = place.inode ? path_make_folder(copier->target, folder, name, copier->owner)
                             : node_create(copier->target, folder, name, &node);
    }
    return folder;
}

static void copy_source(Copier *copier, const Source *source)
{
    reply_set_subject(source->path);
    g_hash_table_remove_all(copier->copies); /* this source may replace those copies */
    Inode inode = path_source(copier->source, source->path);
    g_auto(Node) node = node_read(copier->source, inode);
    adjust(copier, &node);
    const char *name = strrchr(source->path, '/') + 1;
    if (S_ISDIR(node.mode)) {
        copy_contents(copier, inode, source->kept,
                      copy_parents(copier, source, strlen(source->kept)), 0);
    } else if (copier->keeps_parents) {
        Inode folder =
            copy_parents(copier, source, *source->kept ? (size_t)(name - source->kept) : 0);
        Place place = path_locate(copier->target, folder, name, 0, copier->owner);
        copy_file(copier, inode, &node, &place);
    } else if (!(copier->extracts && S_ISREG(node.mode) && extract(copier, inode))) {
        Place place = place_for_file(copier, name);
        copy_file(copier, inode, &node, &place);
    }
}

static void write_document(Copier *copier, const json_t *document)
{
    const char *name = json_get_string(document, "name");
    reply_set_subject(name);
    size_t size = 0;
    g_autofree guchar *content = g_base64_decode(json_get_string(document, "base64"), &size);
    Node node = node_new(S_IFREG | 0644, copier->owner);
    adjust(copier, &node);
    g_autofree char *base_name = g_path_get_basename(name);
    Place place = place_for_file(copier, base_name);
    make_way(copier, &place);
    Inode inode = node_create(copier->target, place.folder, place.name, &node);
    ext2_file_t file = node_begin_writing(copier->target, inode);
    node_write_piece(file, content, size, 0);
    node_end_writing(file, size);
}

void copy_files(Disk *source, Disk *target, const json_t *request)
{
    const char *owner = json_get_string(request, "owner");
    const json_t *documents = json_object_get(request, "documents");
    g_autoptr(GHashTable) copies = g_hash_table_new(NULL, NULL);
    Copier copier = {
        .source = source,
        .target = target,
        .destination = json_get_string(request, "destination"),
        .keeps_owners = json_get_bool(request, "keeps_owners"),
        .has_owner = owner != NULL,
        .has_mode = json_object_get(request, "mode") != NULL,
        .extracts = json_get_bool(request, "extracts"),
        .owner = owner_find(target, owner ? owner : ""),
        .mode = (mode_t)json_get_int(request, "mode"),
        .copies = copies,
        .keeps_parents = json_get_bool(request, "keeps_parents"),
        .symbolic_mode = json_get_string(request, "symbolic_mode"),
    };
    g_auto(Selection) selection = copier.selection = selection_read(source, request);
    copier.has_many_sources = selection.sources->len + json_array_size(documents) > 1;
    for (size_t i = 0; i < selection.sources->len; i++)
        copy_source(&copier, selection.sources->pdata[i]);
    for (size_t i = 0; i < json_array_size(documents); i++)
        write_document(&copier, json_array_get(documents, i));
}
