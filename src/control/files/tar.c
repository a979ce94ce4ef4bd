#include "control/files/tar.h"

#include "base/log.h"
#include "base/tar.h"

#include <sys/stat.h>

#define GATHER_SIZE ((size_t)64 << 10)
/* Only a write shows that the client has gone, so a trickle is not gathered for long. */
#define GATHER_TIME SECONDS(1)

struct TarOutput {
    Archive *archive;
    FileSink sink;
    void *data;
    GString *gathered; /* headers and small files, which are not worth a write each */
    Deadline flush_at;
    GError *failure;
};

static bool flush_output(TarOutput *output)
{
    GString *gathered = output->gathered;
    bool is_good = !output->failure &&
                   (gathered->len == 0 ||
                    output->sink(gathered->str, gathered->len, output->data, &output->failure));
    g_string_truncate(gathered, 0);
    output->flush_at = deadline_in(GATHER_TIME);
    return is_good;
}

static la_ssize_t on_write(G_GNUC_UNUSED Archive *archive, void *data, const void *bytes,
                           size_t size)
{
    TarOutput *output = data;
    bool is_due =
        output->gathered->len + size > GATHER_SIZE || deadline_poll_ms(output->flush_at) == 0;
    if (is_due && !flush_output(output))
        return -1;
    if (size <= GATHER_SIZE)
        g_string_append_len(output->gathered, bytes, (gssize)size);
    else if (!output->sink(bytes, size, output->data, &output->failure))
        return -1;
    return (la_ssize_t)size;
}

/* Whoever unpacks the stream must be able to rely on this, whatever the guest says. */
static bool is_sound_member(const FileInfo *info)
{
    g_autofree char *name = tar_clean_name(info->path);
    if (!name || info->path[0] == '/')
        return false;
    /* Readers take a name that ends in a slash for a directory's, and its content for headers. */
    return S_ISDIR(info->mode) ||
           (name[0] && !g_str_has_suffix(info->path, "/") &&
            (S_ISREG(info->mode) || (S_ISLNK(info->mode) && info->link_target)));
}

bool tar_output_begin(TarOutput *output, const FileInfo *info, GError **error)
{
    if (!is_sound_member(info))
        return agent_fail_protocol(error);
    Archive *archive = output->archive;
    g_autoptr(ArchiveEntry) entry = archive_entry_new();
    archive_entry_copy_pathname(entry, info->path);
    archive_entry_set_mode(entry, info->mode & ~(mode_t)(S_ISUID | S_ISGID));
    archive_entry_set_size(entry, S_ISREG(info->mode) ? info->size : 0);
    archive_entry_set_mtime(entry, info->modified_at / SECONDS(1), 0);
    archive_entry_set_uid(entry, info->uid);
    archive_entry_set_gid(entry, info->gid);
    if (S_ISLNK(info->mode))
        archive_entry_copy_symlink(entry, info->link_target);
    return archive_write_header(archive, entry) == ARCHIVE_OK || tar_fail(archive, error);
}

bool tar_output_write(const void *bytes, size_t size, void *output, GError **error)
{
    Archive *archive = ((TarOutput *)output)->archive;
    return archive_write_data(archive, bytes, size) >= 0 || tar_fail(archive, error);
}

static bool write_members(TarOutput *output, void *call, GError **error)
{
    int64_t due = 0;
    for (Frame frame; files_receive(call, &frame, error);) {
        if (due == 0 && frame.type == FRAME_END)
            return true;
        if (due == 0 && frame.type == REPLY_ENTRY) {
            g_autoptr(FileInfo) info = file_info_get(&frame, error);
            if (!info || !tar_output_begin(output, info, error))
                return false;
            due = S_ISREG(info->mode) ? info->size : 0;
            continue;
        }
        due -= (int64_t)frame.unread_size;
        if (frame.type != FRAME_DATA || frame.unread_size == 0 || due < 0)
            return agent_fail_protocol(error);
        if (!tar_output_write(frame.unread, frame.unread_size, output, error))
            return false;
    }
    return false;
}

bool files_read_tar(const FilePlace *place, unsigned flags, FileSink sink, void *data,
                    GError **error)
{
    FrameWriter *fields = NULL;
    g_autoptr(AgentCall) call = files_begin(place, REQUEST_READ_TREE, &fields, error);
    if (!call)
        return false;
    frame_put_u32(fields, flags);
    return tar_pack(write_members, call, sink, data, error);
}

bool tar_pack(TarFiller fill, void *fill_data, FileSink sink, void *data, GError **error)
{
    g_autoptr(GString) gathered = g_string_new(NULL);
    TarOutput output = {NULL, sink, data, gathered, deadline_in(GATHER_TIME)};
    Archive *archive = output.archive = tar_writer_new(on_write, &output);
    bool is_good = fill(&output, fill_data, error) &&
                   (archive_write_close(archive) == ARCHIVE_OK || tar_fail(archive, error)) &&
                   flush_output(&output);
    if (output.failure) {
        g_clear_error(error);
        g_propagate_error(error, g_error_copy(output.failure));
    }
    /* From here on nothing gets out, so a cut archive is not padded to look whole. */
    if (!output.failure)
        error_set(&output.failure, ERROR_CLOSED, "the archive has ended");
    archive_write_free(archive);
    g_error_free(output.failure);
    return is_good;
}

static bool fail_member(ArchiveEntry *entry, const char *problem, GError **error)
{
    const char *name = archive_entry_pathname(entry);
    g_autofree char *shortened = g_strndup(name ? name : "", 256);
    g_autofree char *shown = log_escape(shortened);
    return fail(error, ERROR_INVALID, "the archive's member \"%s\" %s", shown, problem);
}

static ssize_t read_member(void *buffer, size_t size, void *reader, GError **error)
{
    return tar_reader_read(reader, buffer, size, error);
}

static bool put_member(TarTaker take, void *take_data, TarReader *reader, ArchiveEntry *entry,
                       TarTotals *totals, GError **error)
{
    const char *twin = archive_entry_hardlink(entry);
    g_autofree char *name = tar_clean_name(archive_entry_pathname(entry));
    g_autofree char *twin_name = twin ? tar_clean_name(twin) : NULL;
    if (!name || (twin && !twin_name))
        return fail_member(entry, "leads out of the directory", error);
    mode_t mode = archive_entry_mode(entry);
    if (!twin && !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
        return fail_member(entry, "is a device, a pipe or a socket", error);
    if (!name[0])
        return S_ISDIR(mode) || fail_member(entry, "has no name", error);

    int64_t seconds = CLAMP(archive_entry_mtime(entry), 0, INT64_C(1) << 40);
    FilePut put = {name, PUT_MODE | PUT_TIME | (twin ? PUT_HARD_LINK : 0), mode,
                   SECONDS(seconds) + archive_entry_mtime_nsec(entry) / 1000,
                   twin ? twin_name : archive_entry_symlink(entry)};
    int64_t size = take(take_data, &put, read_member, reader, error);
    totals->files += !S_ISDIR(mode);
    totals->bytes += size;
    return size >= 0;
}

bool tar_unpack(FileSource source, void *data, TarTaker take, void *take_data, TarTotals *ret,
                GError **error)
{
    g_autoptr(TarReader) reader = tar_reader_new(source, data, error);
    *ret = (TarTotals){0};
    for (ArchiveEntry *entry = NULL; reader && tar_reader_next(reader, &entry, error);) {
        if (!entry)
            return true;
        if (!put_member(take, take_data, reader, entry, ret, error))
            return false;
    }
    return false;
}

static int64_t send_member(void *writer, const FilePut *put, FileSource source, void *data,
                           GError **error)
{
    if (!file_writer_put(writer, put, error))
        return -1;
    bool has_contents = S_ISREG(put->mode) && !(put->flags & PUT_HARD_LINK);
    return has_contents ? file_writer_pour(writer, source, data, error) : 0;
}

bool files_write_tar(const FilePlace *place, unsigned flags, FileSource source, void *data,
                     TarTotals *ret, GError **error)
{
    g_autoptr(FileWriter) writer = file_writer_open(place, flags | FILE_TREE, error);
    g_autofree char *last = writer && tar_unpack(source, data, send_member, writer, ret, error)
                                ? file_writer_finish(writer, error)
                                : NULL;
    return last != NULL;
}
