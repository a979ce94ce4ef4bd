#include "docker/container/repack.h"

#include <sys/stat.h>

#define COPY_SIZE 262144
#define LINK_NAMES_BYTES_MAX (64 << 20)
#define LINK_OVERHEAD 64

typedef struct {
    const Repacking *repacking;
    TarReader *reader;
    Archive *out;
    char *buffer;
    GTree *links; /* their names */
    size_t links_size, member_count;
    bool is_cut;
} Progress;

static la_ssize_t send_bytes(G_GNUC_UNUSED Archive *archive, void *data, const void *bytes,
                             size_t size)
{
    const Progress *progress = data;
    const Repacking *repacking = progress->repacking;
    return !progress->is_cut && repacking->write(bytes, size, repacking->data) ? (la_ssize_t)size
                                                                               : -1;
}

static bool passes_link(GTree *links, const char *name)
{
    g_autofree char *part = g_strdup(name);
    for (char *end = part + strlen(part); end; end = strrchr(part, '/')) {
        *end = '\0';
        if (g_tree_lookup_node(links, part))
            return true;
    }
    return false;
}

static char *name_member(Progress *progress, ArchiveEntry *entry, GError **error)
{
    const Repacking *repacking = progress->repacking;
    g_autofree char *inside = tar_clean_name(archive_entry_pathname(entry));
    mode_t mode = archive_entry_mode(entry);
    /* Its mode may claim any type. */
    bool is_hard_link = archive_entry_hardlink(entry) != NULL;
    bool is_plain = (S_ISREG(mode) || S_ISLNK(mode)) && !is_hard_link;
    bool is_directory = S_ISDIR(mode) && !is_hard_link;
    if (!repacking->is_directory && is_plain && progress->member_count == 0)
        return g_strdup(repacking->name);
    if (!repacking->is_directory || !inside || !(is_directory || (is_plain && *inside)) ||
        passes_link(progress->links, inside)) {
        error_set(error, ERROR_PROTOCOL, "the container sent a file that was not asked for");
        return NULL;
    }
    if (S_ISLNK(mode)) {
        progress->links_size += strlen(inside) + LINK_OVERHEAD;
        g_tree_insert(progress->links, g_strdup(inside), NULL);
    }
    if (progress->links_size <= LINK_NAMES_BYTES_MAX)
        return g_build_path("/", repacking->name, inside, NULL);
    error_set(error, ERROR_TOO_LARGE, "the directory has too many links for one copy");
    return NULL;
}

static bool pass_member(Progress *progress, ArchiveEntry *entry, GError **error)
{
    g_autofree char *name = name_member(progress, entry, error);
    if (!name)
        return false;
    progress->member_count++;
    archive_entry_copy_pathname(entry, name);
    if (archive_write_header(progress->out, entry) < ARCHIVE_WARN)
        return tar_fail(progress->out, error);
    for (;;) {
        ssize_t count = tar_reader_read(progress->reader, progress->buffer, COPY_SIZE, error);
        if (count <= 0)
            return count == 0;
        if (archive_write_data(progress->out, progress->buffer, (size_t)count) < 0)
            return tar_fail(progress->out, error);
    }
}

static bool pass_members(Progress *progress, GError **error)
{
    for (ArchiveEntry *entry = NULL; tar_reader_next(progress->reader, &entry, error);)
        if (!entry || !pass_member(progress, entry, error))
            return !entry;
    return false;
}

static int compare_names(const void *one, const void *other, G_GNUC_UNUSED void *data)
{
    return strcmp(one, other);
}

bool repack(TarSource source, void *source_data, void *repacking, GError **error)
{
    g_autoptr(TarReader) reader = tar_reader_new(source, source_data, error);
    if (!reader)
        return false;
    g_autofree char *buffer = g_malloc(COPY_SIZE);
    g_autoptr(GTree) links = g_tree_new_full(compare_names, NULL, g_free, NULL);
    Progress progress = {repacking, reader, .buffer = buffer, .links = links};
    progress.out = tar_writer_new(send_bytes, &progress);
    progress.is_cut = !pass_members(&progress, error);
    archive_write_free(progress.out);
    return !progress.is_cut;
}
