#include "base/tar.h"

#include <string.h>

#define READ_SIZE ((size_t)256 << 10)

Archive *tar_writer_new(archive_write_callback *write, void *data)
{
    Archive *archive = archive_write_new();
    archive_write_set_format_gnutar(archive);
    archive_write_set_bytes_per_block(archive, 0);
    archive_write_open(archive, data, NULL, write, NULL);
    return archive;
}

bool tar_fail(Archive *archive, GError **error)
{
    const char *cause = archive_error_string(archive);
    return fail(error, ERROR_INVALID, "bad tar archive: %s", cause ? cause : "it is damaged");
}

char *tar_clean_name(const char *name)
{
    g_autoptr(GString) clean = g_string_new(NULL);
    while (name && *name) {
        size_t length = strcspn(name, "/");
        if (length == 2 && name[0] == '.' && name[1] == '.')
            return NULL;
        if (length > 1 || (length == 1 && name[0] != '.'))
            g_string_append_len(g_string_append(clean, clean->len ? "/" : ""), name,
                                (gssize)length);
        name += length + (name[length] == '/');
    }
    return g_string_free(g_steal_pointer(&clean), false);
}

struct TarReader {
    Archive *archive;
    TarSource source;
    void *data;
    GError *failure; /* of the source */
    char buffer[READ_SIZE];
};

static la_ssize_t on_read(G_GNUC_UNUSED Archive *archive, void *data, const void **ret_bytes)
{
    TarReader *reader = data;
    *ret_bytes = reader->buffer;
    return reader->failure
               ? -1
               : reader->source(reader->buffer, READ_SIZE, reader->data, &reader->failure);
}

static bool fail_reading(const TarReader *reader, GError **error)
{
    if (!reader->failure)
        return tar_fail(reader->archive, error);
    g_propagate_error(error, g_error_copy(reader->failure));
    return false;
}

TarReader *tar_reader_new(TarSource source, void *data, GError **error)
{
    g_autoptr(TarReader) reader = g_new0(TarReader, 1);
    reader->archive = archive_read_new();
    reader->source = source;
    reader->data = data;
    archive_read_support_format_tar(reader->archive);
    archive_read_support_filter_gzip(reader->archive);
    if (archive_read_open(reader->archive, reader, NULL, on_read, NULL) == ARCHIVE_OK)
        return g_steal_pointer(&reader);
    fail_reading(reader, error);
    return NULL;
}

void tar_reader_free(TarReader *reader)
{
    if (!reader)
        return;
    archive_read_free(reader->archive);
    g_clear_error(&reader->failure);
    g_free(reader);
}

bool tar_reader_next(TarReader *reader, ArchiveEntry **ret, GError **error)
{
    /* A name that the locale cannot show is a warning, and comes through as it is. */
    int result = archive_read_next_header(reader->archive, ret);
    if (result == ARCHIVE_OK || result == ARCHIVE_WARN)
        return true;
    *ret = NULL;
    const void *padding = NULL;
    while (result == ARCHIVE_EOF && on_read(NULL, reader, &padding) > 0)
        continue;
    return (result == ARCHIVE_EOF && !reader->failure) || fail_reading(reader, error);
}

ssize_t tar_reader_read(TarReader *reader, void *buffer, size_t size, GError **error)
{
    la_ssize_t count = archive_read_data(reader->archive, buffer, size);
    return count >= 0 || fail_reading(reader, error) ? count : -1;
}
