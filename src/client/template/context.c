#include "client/template/context.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/tar.h"
#include "client/template/spool.h"
#include "model/template/dockerignore.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define IGNORE_FILE_BYTES_MAX (1 << 20)
#define PIECE_SIZE 65536

typedef struct {
    const char *folder;
    const IgnoreRules *rules;
    Spool *spool;
    struct archive *writer;
    GPtrArray *unwritten; /* excluded folders above the present path, in case it is brought back */
    GError *failure;
} Packer;

static la_ssize_t take_bytes(G_GNUC_UNUSED struct archive *writer, void *data, const void *bytes,
                             size_t size)
{
    Packer *packer = data;
    return !packer->failure && spool_write(packer->spool, bytes, size, &packer->failure)
               ? (la_ssize_t)size
               : -1;
}

static bool fail_writing(const Packer *packer, const char *path, GError **error)
{
    return fail(error, ERROR_INTERNAL, "cannot pack %s: %s", path,
                packer->failure ? packer->failure->message : archive_error_string(packer->writer));
}

static bool write_contents(Packer *packer, const char *path, int64_t size, GError **error)
{
    auto_fd int fd = file_open(path, O_RDONLY | O_NOFOLLOW, 0, error);
    char piece[PIECE_SIZE];
    while (fd >= 0 && size > 0) {
        ssize_t count = read(fd, piece, (size_t)MIN(size, PIECE_SIZE));
        if (count <= 0)
            return count < 0 ? fail_errno(error, "cannot read %s", path)
                             : fail(error, ERROR_CONFLICT, "%s changed while it was read", path);
        if (archive_write_data(packer->writer, piece, (size_t)count) != count)
            return fail_writing(packer, path, error);
        size -= count;
    }
    return fd >= 0;
}

/* Owners are left out, as COPY would drop them. */
static bool write_entry(Packer *packer, const char *name, GError **error)
{
    g_autofree char *path = path_join(packer->folder, name);
    struct stat status;
    if (lstat(path, &status) < 0)
        return fail_errno(error, "cannot examine %s", path);
    g_autofree char *target = S_ISLNK(status.st_mode) ? g_file_read_link(path, NULL) : NULL;
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) && !target)
        return true;
    g_autoptr(ArchiveEntry) entry = archive_entry_new();
    archive_entry_copy_pathname(entry, name);
    archive_entry_copy_symlink(entry, target);
    archive_entry_set_mode(entry, status.st_mode);
    archive_entry_set_mtime(entry, MAX(status.st_mtime, 0), 0);
    archive_entry_set_size(entry, S_ISREG(status.st_mode) ? status.st_size : 0);
    if (archive_write_header(packer->writer, entry) != ARCHIVE_OK)
        return fail_writing(packer, path, error);
    return !S_ISREG(status.st_mode) || write_contents(packer, path, status.st_size, error);
}

static bool pack_folder(Packer *packer, const char *name, GError **error);

static bool pack_path(Packer *packer, char *name, GError **error)
{
    GPtrArray *unwritten = packer->unwritten;
    g_autofree char *path = path_join(packer->folder, name);
    struct stat status;
    bool is_folder = lstat(path, &status) == 0 && S_ISDIR(status.st_mode);
    g_ptr_array_add(unwritten, name);
    if (!ignore_rules_exclude(packer->rules, name)) {
        for (size_t i = 0; i < unwritten->len; i++)
            if (!write_entry(packer, unwritten->pdata[i], error))
                return false;
        g_ptr_array_set_size(unwritten, 0);
    } else {
        is_folder &= ignore_rules_reach_into(packer->rules, name);
    }
    bool is_packed = !is_folder || pack_folder(packer, name, error);
    g_ptr_array_remove(unwritten, name);
    return is_packed;
}

static bool pack_folder(Packer *packer, const char *name, GError **error)
{
    g_autofree char *path = path_join(packer->folder, name);
    if (access(path, R_OK | X_OK) < 0)
        return fail_errno(error, "cannot read %s", path);
    g_auto(GStrv) children = directory_list(path);
    for (char **child = children; *child; child++) {
        g_autofree char *child_name = path_join(name, *child);
        if (!pack_path(packer, child_name, error))
            return false;
    }
    return true;
}

static IgnoreRules *read_rules(const char *folder, const char *dockerfile, GError **error)
{
    g_autofree char *own = g_strconcat(dockerfile, ".dockerignore", NULL);
    g_autofree char *shared = path_join(folder, ".dockerignore");
    const char *path = file_exists(own) ? own : shared;
    size_t size = 0;
    g_autofree char *text =
        file_exists(path) ? file_read(path, IGNORE_FILE_BYTES_MAX, &size, error) : g_strdup("");
    IgnoreRules *rules = text ? ignore_rules_parse(text, size, error) : NULL;
    if (text && !rules)
        error_prefix(error, "%s", path);
    return rules;
}

char *context_upload(Client *client, const char *folder, const char *dockerfile, GError **error)
{
    g_autoptr(IgnoreRules) rules = read_rules(folder, dockerfile, error);
    g_autoptr(Spool) spool = rules ? spool_new(error) : NULL;
    if (!spool)
        return NULL;
    g_autoptr(GPtrArray) unwritten = g_ptr_array_new();
    Packer packer = {folder, rules, spool, NULL, unwritten};
    packer.writer = tar_writer_new(take_bytes, &packer);
    bool is_packed =
        pack_folder(&packer, "", error) &&
        (archive_write_close(packer.writer) == ARCHIVE_OK || fail_writing(&packer, folder, error));
    archive_write_free(packer.writer);
    g_clear_error(&packer.failure);
    SpooledBlob blob = spool_end_blob(spool);
    return is_packed && spool_upload(spool, &blob, client, error) ? g_strdup(blob.digest) : NULL;
}
