/* Packs local files as the upload asks for them. */
#include "base/base64.h"
#include "base/cleanup.h"
#include "base/tar.h"
#include "client/copy.h"

#include <fcntl.h>
#include <fts.h>
#include <string.h>

#define PIECE_SIZE ((size_t)256 << 10)

typedef struct {
    Copy *copy;
    const char *name; /* that the source has in the archive */
    FTS *tree;        /* NULL once all is packed */
    Archive *archive;
    GString *packed;
    size_t sent; /* of `packed` */
    const char *path;
    int fd;      /* the file in hand */
    int64_t due; /* of it */
    char piece[PIECE_SIZE];
} Packer;

static void packer_free(Packer *packer)
{
    archive_write_fail(packer->archive);
    archive_write_free(packer->archive);
    g_clear_pointer(&packer->tree, fts_close);
    g_string_free(packer->packed, true);
    fd_clear(&packer->fd);
    g_free(packer);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Packer, packer_free)

static FTS *open_tree(const Copy *copy)
{
    return fts_open((char *[]){(char *)copy->source, NULL},
                    FTS_PHYSICAL | FTS_NOCHDIR | (copy->follows ? FTS_COMFOLLOW : 0), NULL);
}

/* git keeps a token in a remote's URL, or in a header, as CI systems do. */
static bool is_git_config_with_credential(const FTSENT *file)
{
    if (file->fts_info != FTS_F || !g_str_has_prefix(file->fts_name, "config"))
        return false;
    g_autofree char *absolute = g_canonicalize_filename(file->fts_path, NULL);
    g_autofree char *text = NULL;
    return strstr(absolute, "/.git/") && g_file_get_contents(absolute, &text, NULL, NULL) &&
           g_regex_match_simple("https?://[^/\\s]*@|extraheader|password|token|pass\\s*=", text,
                                G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

static bool is_left_out(const Copy *copy, const FTSENT *file)
{
    const char *path = file->fts_level ? file->fts_path + strlen(copy->source) : "";
    path += strspn(path, "/");
    if (g_hash_table_contains(copy->left_out, path))
        return true;
    if (!is_git_config_with_credential(file))
        return false;
    g_hash_table_add(copy->left_out, g_strdup(path));
    if (copy->note)
        copy->note(
            "leaving out %s, which seems to hold a credential (--copy-ignored copies it too)",
            file->fts_path);
    return true;
}

static const FTSENT *next_file(const Copy *copy, FTS *tree)
{
    for (FTSENT *file = NULL; (file = fts_read(tree));) {
        if (!copy->left_out || !is_left_out(copy, file))
            return file;
        fts_set(tree, file, FTS_SKIP);
    }
    return NULL;
}

static int64_t measure(const Copy *copy)
{
    int64_t total = 0;
    FTS *tree = open_tree(copy);
    for (const FTSENT *file = NULL; tree && (file = next_file(copy, tree));)
        total += file->fts_info == FTS_F ? file->fts_statp->st_size : 0;
    g_clear_pointer(&tree, fts_close);
    return total;
}

static la_ssize_t on_write(G_GNUC_UNUSED Archive *archive, void *packed, const void *bytes,
                           size_t size)
{
    g_string_append_len(packed, bytes, (gssize)size);
    return (la_ssize_t)size;
}

static bool pack_header(Packer *packer, const FTSENT *file, GError **error)
{
    const struct stat *status = file->fts_statp;
    g_autofree char *name = g_build_filename(
        packer->name, file->fts_level ? file->fts_path + strlen(packer->copy->source) : "", NULL);
    g_autofree char *target =
        S_ISLNK(status->st_mode) ? g_file_read_link(file->fts_path, error) : NULL;
    if (S_ISLNK(status->st_mode) && !target)
        return false;
    fd_clear(&packer->fd);
    packer->path = file->fts_path;
    packer->due = S_ISREG(status->st_mode) ? status->st_size : 0;
    if (packer->due > 0 && (packer->fd = open(file->fts_path, O_RDONLY | O_CLOEXEC)) < 0)
        return fail_errno(error, "cannot read %s", file->fts_path);

    g_autoptr(ArchiveEntry) entry = archive_entry_new();
    archive_entry_copy_pathname(entry, name);
    archive_entry_set_mode(entry, status->st_mode);
    archive_entry_set_size(entry, packer->due);
    archive_entry_set_mtime(entry, status->st_mtime, 0);
    archive_entry_copy_symlink(entry, target);
    return archive_write_header(packer->archive, entry) == ARCHIVE_OK ||
           tar_fail(packer->archive, error);
}

static bool pack_next_file(Packer *packer, GError **error)
{
    errno = 0;
    const FTSENT *file = next_file(packer->copy, packer->tree);
    if (!file) {
        if (errno)
            return fail_errno(error, "cannot read %s", packer->copy->source);
        g_clear_pointer(&packer->tree, fts_close);
        return archive_write_close(packer->archive) == ARCHIVE_OK ||
               tar_fail(packer->archive, error);
    }
    switch (file->fts_info) {
    case FTS_D:
    case FTS_F:
    case FTS_SL:
        return pack_header(packer, file, error);
    case FTS_DEFAULT:
        if (packer->copy->note)
            packer->copy->note("leaving out %s: it is a device, a pipe or a socket",
                               file->fts_path);
        return true;
    case FTS_DP:
        return true;
    default:
        errno = file->fts_errno ? file->fts_errno : ELOOP;
        return fail_errno(error, "cannot read %s", file->fts_path);
    }
}

static bool pack_piece(Packer *packer, GError **error)
{
    ssize_t count = read(packer->fd, packer->piece, MIN(PIECE_SIZE, (size_t)packer->due));
    if (count < 0)
        return fail_errno(error, "cannot read %s", packer->path);
    if (count == 0)
        return fail(error, ERROR_CONFLICT, "%s has shrunk while it was read", packer->path);
    packer->due -= count;
    copy_advance(packer->copy, count);
    return archive_write_data(packer->archive, packer->piece, (size_t)count) == count ||
           tar_fail(packer->archive, error);
}

static ssize_t give_packed(void *buffer, size_t size, void *data, GError **error)
{
    Packer *packer = data;
    GString *packed = packer->packed;
    if (packer->sent == packed->len) {
        packer->sent = 0;
        g_string_truncate(packed, 0);
        while (packer->tree && packed->len < PIECE_SIZE / 2)
            if (!(packer->due > 0 ? pack_piece(packer, error) : pack_next_file(packer, error)))
                return -1;
    }
    size = MIN(size, packed->len - packer->sent);
    memcpy(buffer, packed->str + packer->sent, size);
    packer->sent += size;
    return (ssize_t)size;
}

static bool upload(const Copy *copy, const char *directory, const char *query,
                   ClientRequest request, GError **error)
{
    g_autofree char *path = copy_tar_path(copy, directory, query);
    request.method = "PUT";
    request.path = path;
    request.headers = (const char *[]){"Content-Type: application/x-tar", NULL};
    auto_json json_t *answer = client_send(copy->client, &request, error);
    return answer != NULL;
}

static bool send_tree(Copy *copy, const char *directory, const char *name, const char *query,
                      GError **error)
{
    if (copy->on_progress)
        copy->total = measure(copy);
    g_autoptr(Packer) packer = g_new0(Packer, 1);
    packer->copy = copy;
    packer->name = name;
    packer->fd = -1;
    packer->packed = g_string_new(NULL);
    packer->archive = tar_writer_new(on_write, packer->packed);
    packer->tree = open_tree(copy);
    return (packer->tree || fail_errno(error, "cannot read %s", copy->source)) &&
           upload(copy, directory, query, (ClientRequest){.upload = give_packed, .data = packer},
                  error);
}

bool copy_directory_in(Copy *copy, GError **error)
{
    return send_tree(copy, copy->destination, ".", "&parents=true", error);
}

static ssize_t give_input(void *buffer, size_t size, void *copy, GError **error)
{
    ssize_t count = read(STDIN_FILENO, buffer, size);
    copy_advance(copy, MAX(count, 0));
    return count >= 0 || fail_errno(error, "cannot read the input") ? count : -1;
}

static char *resolved_path_of(const json_t *entry)
{
    const char *encoded = json_get_string(entry, "resolved_path_base64");
    g_autoptr(GBytes) bytes = encoded ? base64_decode(encoded, NULL) : NULL;
    return bytes ? g_strndup(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes))
                 : g_strdup(json_get_string(entry, "resolved_path"));
}

/* *ret_end is where the destination leads, if it is a link. */
static bool look_at_destination(const Copy *copy, PathKind *ret, char **ret_end, GError **error)
{
    g_autofree char *path = copy_files_path(copy, ":stat");
    g_autofree char *encoded =
        g_base64_encode((const guchar *)copy->destination, strlen(copy->destination));
    auto_json json_t *request = json_pack("{s:s, s:o*}", "path_base64", encoded, "user",
                                          copy->user ? json_text(copy->user) : NULL);
    g_autoptr(GError) cause = NULL;
    auto_json json_t *answer = client_call(copy->client, "POST", path, request, &cause);
    if (!answer && !error_detail(cause, "resource")) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    const json_t *entry = json_object_get(answer, "entry");
    *ret_end = resolved_path_of(entry);
    const char *type = json_get_string(entry, *ret_end ? "resolved_type" : "file_type");
    *ret = g_strcmp0(type, "directory") == 0 ? KIND_DIRECTORY : KIND_FILE;
    if (!answer)
        *ret = KIND_ABSENT;
    return g_strcmp0(type, "other") != 0 ||
           fail(error, ERROR_INVALID, "%s is not a regular file", copy->destination);
}

bool copy_into_sandbox(Copy *copy, GError **error)
{
    if (g_str_equal(copy->source, "-"))
        return upload(copy, copy->destination, "",
                      (ClientRequest){.upload = give_input, .data = copy}, error);
    struct stat status;
    if (fstatat(AT_FDCWD, copy->source, &status, copy->follows ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return fail_errno(error, "cannot read %s", copy->source);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) && !S_ISLNK(status.st_mode))
        return fail(error, ERROR_INVALID, "%s is not a regular file", copy->source);

    PathKind kind = KIND_ABSENT;
    g_autofree char *end = NULL;
    if (!look_at_destination(copy, &kind, &end, error))
        return false;
    Copy resolved = {.source = copy->source, .destination = end ? end : copy->destination};
    g_autofree char *name = NULL;
    g_autofree char *directory = copy_choose_place(
        &resolved, S_ISDIR(status.st_mode) ? KIND_DIRECTORY : KIND_FILE, kind, &name, error);
    return directory && send_tree(copy, directory, name, "", error);
}
