#include "docker/build_context.h"

#include "base/tar.h"
#include "model/template/dockerfile.h"
#include "model/template/dockerignore.h"

#include <string.h>

#define PIECE_SIZE 65536
#define LINKS_MAX 8
#define IGNORE_FILE ".dockerignore"

Spool *build_context_spool_body(DockerCall *call, GError **error)
{
    g_autoptr(Spool) spool = spool_new(error);
    char piece[PIECE_SIZE];
    for (ssize_t size; spool && (size = http_read(call->http, piece, sizeof piece, error)) != 0;)
        if (size < 0 || !spool_write(spool, piece, (size_t)size, error))
            return NULL;
    return g_steal_pointer(&spool);
}

static bool has_name(ArchiveEntry *entry, const char *name)
{
    g_autofree char *clean = tar_clean_name(archive_entry_pathname(entry));
    return name && g_strcmp0(clean, name) == 0;
}

static GBytes *read_contents(TarReader *reader, ArchiveEntry *entry, GError **error)
{
    if (archive_entry_size(entry) > DOCKERFILE_BYTES_MAX) {
        error_set(error, ERROR_INVALID, "it is over %d bytes", DOCKERFILE_BYTES_MAX);
        return NULL;
    }
    size_t size = (size_t)MAX(archive_entry_size(entry), 0);
    g_autofree char *data = g_malloc0(size + 1);
    for (size_t done = 0; done < size;) {
        ssize_t count = tar_reader_read(reader, data + done, size - done, error);
        if (count < 0)
            return NULL;
        done = count ? done + (size_t)count : size;
    }
    return g_bytes_new_take(g_steal_pointer(&data), size);
}

/* Where a link leads in the archive, or NULL for any other entry. */
static char *follow(ArchiveEntry *entry, const char *name)
{
    const char *target = archive_entry_symlink(entry);
    g_autofree char *path = g_strconcat("/", target ? name : "", NULL);
    g_autofree char *folder = g_path_get_dirname(path);
    target = target ?: archive_entry_hardlink(entry);
    g_autofree char *absolute = target ? g_canonicalize_filename(target, folder) : NULL;
    return absolute ? tar_clean_name(absolute) : NULL;
}

/* Leaves *ret alone if the archive lacks that file. */
static bool find_file(const Spool *spool, SpooledBlob blob, const char *name, GBytes **ret,
                      GError **error)
{
    g_autofree char *wanted = g_strdup(name);
    for (int links = 0; wanted && links < LINKS_MAX; links++) {
        SpoolCursor cursor = {spool, blob};
        g_autoptr(TarReader) reader = tar_reader_new(spool_read, &cursor, error);
        ArchiveEntry *entry = NULL;
        do
            if (!reader || !tar_reader_next(reader, &entry, error))
                return false;
        while (entry && !has_name(entry, wanted));
        char *next = entry ? follow(entry, wanted) : NULL;
        if (entry && !next && !(*ret = read_contents(reader, entry, error)))
            return fail_prefix(error, "%s", name);
        g_free(wanted);
        wanted = next;
    }
    return true;
}

typedef struct {
    Spool *spool;
    GError *failure;
} Sink;

static la_ssize_t take_bytes(G_GNUC_UNUSED Archive *writer, void *data, const void *bytes,
                             size_t size)
{
    Sink *sink = data;
    return !sink->failure && spool_write(sink->spool, bytes, size, &sink->failure)
               ? (la_ssize_t)size
               : -1;
}

static bool copy_entries(TarReader *reader, Archive *writer, const char *const skipped[2],
                         GError **error)
{
    char piece[PIECE_SIZE];
    for (ArchiveEntry *entry = NULL; tar_reader_next(reader, &entry, error);) {
        if (!entry)
            return archive_write_close(writer) == ARCHIVE_OK || tar_fail(writer, error);
        if (has_name(entry, skipped[0]) || has_name(entry, skipped[1]))
            continue;
        if (archive_write_header(writer, entry) < ARCHIVE_WARN)
            return tar_fail(writer, error);
        for (ssize_t size; (size = tar_reader_read(reader, piece, sizeof piece, error)) != 0;)
            if (size < 0 ||
                (archive_write_data(writer, piece, (size_t)size) < 0 && !tar_fail(writer, error)))
                return false;
    }
    return false;
}

/* A client sends the Dockerfile and the ignore file even if that names them. The Engine then leaves
 * them out of what COPY sees. */
static bool drop_if_ignored(Spool *spool, SpooledBlob *blob, const char *dockerfile, GError **error)
{
    g_autoptr(GBytes) text = NULL;
    if (!find_file(spool, *blob, IGNORE_FILE, &text, error))
        return false;
    if (!text)
        return true;
    g_autoptr(IgnoreRules) rules =
        ignore_rules_parse(g_bytes_get_data(text, NULL), g_bytes_get_size(text), error);
    if (!rules)
        return fail_prefix(error, IGNORE_FILE);
    const char *skipped[] = {ignore_rules_exclude(rules, dockerfile) ? dockerfile : NULL,
                             ignore_rules_exclude(rules, IGNORE_FILE) ? IGNORE_FILE : NULL};
    if (!skipped[0] && !skipped[1])
        return true;
    SpoolCursor cursor = {spool, *blob};
    g_autoptr(TarReader) reader = tar_reader_new(spool_read, &cursor, error);
    Sink sink = {spool};
    Archive *writer = tar_writer_new(take_bytes, &sink);
    bool is_copied = reader && copy_entries(reader, writer, skipped, error);
    archive_write_free(writer);
    if (sink.failure) {
        g_clear_error(error);
        g_propagate_error(error, sink.failure);
        return false;
    }
    *blob = spool_end_blob(spool);
    return is_copied;
}

/* When Docker's clients add a Dockerfile from elsewhere, they send the archive without the padding
 * of its last member, and without its end. Zeros after a whole archive do no harm. */
static bool add_ending(Spool *spool, GError **error)
{
    static const char zeros[3 * 512];
    static const char gzipped_zeros[] =
        "\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\x63\x60\x18\x05\xa3\x60\x14\x8c\x82\x51\x30\x12"
        "\x01\x00\x7e\xe1\x1c\x6c\x00\x06\x00\x00";
    char magic[2] = "";
    bool is_gzipped = pread(spool->fd, magic, sizeof magic, 0) == sizeof magic &&
                      memcmp(magic, gzipped_zeros, sizeof magic) == 0;
    return is_gzipped ? spool_write(spool, gzipped_zeros, sizeof gzipped_zeros - 1, error)
                      : spool_write(spool, zeros, sizeof zeros, error);
}

char *build_context_receive(DockerCall *call, const char *dockerfile, GBytes **ret_dockerfile,
                            GError **error)
{
    g_autoptr(Spool) spool = build_context_spool_body(call, error);
    if (!spool || !add_ending(spool, error))
        return NULL;
    SpooledBlob blob = spool_end_blob(spool);
    g_autofree char *name = tar_clean_name(dockerfile ?: "Dockerfile");
    g_autoptr(GBytes) text = NULL;
    if (!find_file(spool, blob, name, &text, error))
        return NULL;
    if (!text && g_strcmp0(name, "Dockerfile") == 0) {
        *name = 'd';
        if (!find_file(spool, blob, name, &text, error))
            return NULL;
    }
    if (!text) {
        error_set(error, ERROR_INVALID, "Cannot locate specified Dockerfile: %s",
                  dockerfile ?: "Dockerfile");
        return NULL;
    }
    if (!drop_if_ignored(spool, &blob, name, error) ||
        !spool_upload(spool, &blob, call->client, error))
        return NULL;
    *ret_dockerfile = g_steal_pointer(&text);
    return g_strdup(blob.digest);
}
