#include "worker/template/image.h"

#include "base/tool.h"
#include "model/fields.h"
#include "worker/snapshot/storage.h"
#include "worker/state_dir.h"
#include "worker/template/image_editing.h"

#include <fts.h>
#include <string.h>
#include <sys/stat.h>

#define PREFIX "sha256:"
#define BLOCK_SIZE 4096
#define BYTES_PER_INODE 16384
#define JOURNAL_MIB 32
#define GROUP_SIZE MIB(128)

static int64_t size_of_files(int64_t bytes, int64_t count)
{
    return MAX(bytes, count * BYTES_PER_INODE) * 11 / 10 + MIB(16);
}

/* Whole groups of blocks: those that the agent adds get as many inodes as the first has. */
int64_t image_size_for(int64_t bytes, int64_t count)
{
    int64_t size = size_of_files(bytes, count) + MIB(JOURNAL_MIB);
    return (size + GROUP_SIZE - 1) / GROUP_SIZE * GROUP_SIZE;
}

static int64_t size_needed(const char *tree)
{
    int64_t bytes = 0;
    int64_t files = 0;
    FTS *walk = fts_open((char *const *)ARGV(tree), FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    for (FTSENT *entry; walk && (entry = fts_read(walk));) {
        bytes += (entry->fts_statp->st_size + BLOCK_SIZE - 1) / BLOCK_SIZE * BLOCK_SIZE;
        files++;
    }
    if (walk)
        fts_close(walk);
    return size_of_files(bytes, files);
}

static bool make_filesystem(const char *tree, const char *path, int64_t size, bool is_writable,
                            GError **error)
{
    g_autofree char *size_text = g_strdup_printf("%" PRId64 "M", size / MIB(1));
    return tool_run(ARGV("mke2fs", "-q", "-t", "ext4", "-T", "default", "-m", "0", "-b",
                         G_STRINGIFY(BLOCK_SIZE), "-i", G_STRINGIFY(BYTES_PER_INODE),
                         is_writable ? "-J" : "-O",
                         is_writable ? "size=" G_STRINGIFY(JOURNAL_MIB) : "^has_journal", "-d",
                         tree, path, size_text),
                    NULL, NULL, error);
}

bool image_format(const char *tree, const char *path, bool is_writable, GError **error)
{
    int64_t size = size_needed(tree) + (is_writable ? MIB(JOURNAL_MIB) : 0);
    storage_make_room(size);
    return make_filesystem(tree, path, size, is_writable, error);
}

bool image_format_blank(const char *path, int64_t size, GError **error)
{
    if (size < GROUP_SIZE)
        return fail(error, ERROR_INVALID, "a build needs a disk of at least 128 MiB");
    g_autoptr(Draft) empty = draft_new(error);
    return empty && make_filesystem(empty, path, size, true, error);
}

char *image_publish(const Draft *draft, GError **error)
{
    g_autofree char *disk = path_join(draft, "disk");
    g_autofree char *digest = digest_file(disk, error);
    if (!digest)
        return NULL;
    g_autofree char *folder = pool_path("images", digest);
    return file_exists(folder) || draft_publish(draft, folder, error)
               ? g_strconcat(PREFIX, digest, NULL)
               : NULL;
}

char *image_disk(const char *image, GError **error)
{
    g_autofree char *disk = NULL;
    if (image && g_str_has_prefix(image, PREFIX) && digest_is_valid(image + strlen(PREFIX)))
        disk = pool_path("images", image + strlen(PREFIX), "disk");
    if (disk && file_exists(disk))
        return g_steal_pointer(&disk);
    error_set(error, ERROR_NOT_FOUND, "this node has no image %.80s", image ? image : "");
    return NULL;
}

/* Only the editor can read the files, so it finds out whether they fit. */
static bool copy_to_smaller(const char *source, const struct stat *status, int64_t disk_mib,
                            const char *path, GError **error)
{
    int64_t stored = status->st_blocks * 512;
    bool has_fitted = false;
    if (MIB(disk_mib) >= MAX(GROUP_SIZE, stored)) {
        storage_make_room(stored);
        Editing editing = {"{\"action\": \"clone\"}", path, source};
        g_autofree char *reply =
            file_write(path, "", 0, 0600, error) && image_format_blank(path, MIB(disk_mib), error)
                ? editing_run(&editing, &has_fitted, error)
                : NULL;
        if (!reply)
            return false;
    }
    int64_t needed =
        MIN(status->st_size, image_size_for(MAX(stored, MIB(disk_mib) - MIB(JOURNAL_MIB)), 0));
    return has_fitted || fail(error, ERROR_PRECONDITION,
                              "the template needs a disk of at least %" PRId64 " MiB, not %" PRId64,
                              (needed + MIB(1) - 1) / MIB(1), disk_mib);
}

bool image_clone_disk(const char *image, int64_t disk_mib, const char *path, GError **error)
{
    g_autofree char *source = image_disk(image, error);
    struct stat status;
    if (!source || (stat(source, &status) < 0 && !fail_errno(error, "cannot examine %s", source)))
        return false;
    if (status.st_size > MIB(disk_mib))
        return copy_to_smaller(source, &status, disk_mib, path, error);
    return storage_clone(source, path, 0600, error) &&
           (truncate(path, MIB(disk_mib)) == 0 || fail_errno(error, "cannot size the disk"));
}
