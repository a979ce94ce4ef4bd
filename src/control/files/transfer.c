#include "control/files/transfer.h"

#include <string.h>
#include <sys/stat.h>

#define VERSION_MAX 128

FileReader *file_reader_open(const FilePlace *place, int64_t offset, int64_t length, GError **error)
{
    FrameWriter *fields = NULL;
    g_autoptr(FileReader) reader = g_new0(FileReader, 1);
    reader->call = files_begin(place, REQUEST_READ, &fields, error);
    if (!reader->call)
        return NULL;
    frame_put_u64(fields, (uint64_t)offset);
    frame_put_u64(fields, (uint64_t)length);
    frame_put_u32(fields, place->wants_version);
    reader->info = files_expect_info(reader->call, error);
    Frame reply;
    if (!reader->info || !files_expect(reader->call, REPLY_OK, &reply, error))
        return NULL;
    reader->offset = (int64_t)frame_get_u64(&reply);
    reader->size = (int64_t)frame_get_u64(&reply);
    const char *version = reply.unread_size > 0 ? frame_get_string(&reply) : "";
    size_t version_length = strspn(version, "0123456789abcdef-");
    reply.is_bad |= version[version_length] || version_length > VERSION_MAX;
    reader->version = version_length > 0 && reader->size >= 0 ? g_strdup(version) : NULL;
    reader->most = reader->size < 0 ? length : reader->size;
    reply.is_bad |= reader->offset < 0 || reader->size < -1 || reader->size > length ||
                    (reader->size > 0 && reader->offset > reader->info->size - reader->size);
    return agent_check(&reply, error) ? g_steal_pointer(&reader) : NULL;
}

void file_reader_free(FileReader *reader)
{
    if (!reader)
        return;
    file_info_free(reader->info);
    g_free(reader->version);
    agent_close(reader->call);
    g_free(reader);
}

bool file_reader_drain(FileReader *reader, FileSink sink, void *data, GError **error)
{
    for (Frame frame; files_receive(reader->call, &frame, error);) {
        if (frame.type == FRAME_END && (reader->size < 0 || reader->most == 0))
            return true;
        if (frame.type != FRAME_DATA || frame.unread_size == 0 ||
            (int64_t)frame.unread_size > reader->most)
            return agent_fail_protocol(error);
        reader->most -= (int64_t)frame.unread_size;
        if (!sink(frame.unread, frame.unread_size, data, error))
            return false;
    }
    return false;
}

static bool append(const void *bytes, size_t size, void *text, G_GNUC_UNUSED GError **error)
{
    g_string_append_len(text, bytes, (gssize)size);
    return true;
}

GBytes *file_reader_gather(FileReader *reader, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    agent_limit_reply(reader->call);
    return file_reader_drain(reader, append, text, error)
               ? g_string_free_to_bytes(g_steal_pointer(&text))
               : NULL;
}

struct FileWriter {
    AgentCall *call;
    FrameWriter *output;
    bool is_in_file;
    size_t room; /* in the FRAME_DATA that is being filled; 0 if there is none */
};

FileWriter *file_writer_open(const FilePlace *place, unsigned flags, GError **error)
{
    FilePlace base = *place;
    base.path = flags & FILE_TREE ? place->path : "/";
    g_autoptr(FileWriter) writer = g_new0(FileWriter, 1);
    uint32_t type = flags & FILE_EXCLUSIVE ? REQUEST_WRITE_NEW : REQUEST_WRITE;
    writer->call = files_begin(&base, type, &writer->output, error);
    if (!writer->call)
        return NULL;
    frame_put_u32(writer->output, flags);
    return g_steal_pointer(&writer);
}

void file_writer_free(FileWriter *writer)
{
    if (!writer)
        return;
    agent_close(writer->call);
    g_free(writer);
}

/* Until the end, all that the agent can have to say is a refusal. */
static bool send_if_full(FileWriter *writer, GError **error)
{
    if (writer->output->size < FILE_CHUNK_SIZE)
        return true;
    Frame frame;
    AgentOutcome outcome = agent_await(writer->call, &frame, &(AgentWait){0}, error);
    if (outcome == AGENT_FRAME)
        return agent_fail_protocol(error);
    return outcome == AGENT_QUIET || files_explain(error);
}

static void end_file(FileWriter *writer)
{
    if (writer->is_in_file)
        agent_begin(writer->call, FRAME_END);
    writer->is_in_file = false;
    writer->room = 0;
}

bool file_writer_put(FileWriter *writer, const FilePut *put, GError **error)
{
    if (!files_check_path(put->path, error))
        return false;
    if (put->metadata && g_strv_length((char **)put->metadata) > 2 * FILE_METADATA_MAX)
        return fail_field(error, "metadata", "a file has at most %d keys", FILE_METADATA_MAX);
    end_file(writer);
    uint32_t mode = put->mode & S_IFMT ? put->mode : put->mode | S_IFREG;
    FrameWriter *fields = agent_begin(writer->call, FRAME_PUT);
    frame_put_u32(fields, mode);
    frame_put_u32(fields, put->flags);
    frame_put_u64(fields, (uint64_t)put->modified_at);
    frame_put_string(fields, put->path);
    frame_put_string(fields, put->link_target);
    frame_put_strings(fields, put->metadata);
    writer->is_in_file = S_ISREG(mode) && !(put->flags & PUT_HARD_LINK);
    return send_if_full(writer, error);
}

bool file_writer_write(FileWriter *writer, const void *bytes, size_t size, GError **error)
{
    for (const char *rest = bytes; size > 0;) {
        if (writer->room == 0) {
            agent_begin(writer->call, FRAME_DATA);
            writer->room = FILE_CHUNK_SIZE;
        }
        size_t part = MIN(size, writer->room);
        frame_put_rest(writer->output, rest, part);
        writer->room -= part;
        rest += part;
        size -= part;
        if (writer->room == 0 && !send_if_full(writer, error))
            return false;
    }
    return true;
}

int64_t file_writer_pour(FileWriter *writer, FileSource source, void *data, GError **error)
{
    g_autofree char *buffer = g_malloc(FILE_CHUNK_SIZE);
    for (int64_t total = 0;;) {
        ssize_t count = source(buffer, FILE_CHUNK_SIZE, data, error);
        if (count == 0)
            return total;
        if (count < 0 || !file_writer_write(writer, buffer, (size_t)count, error))
            return -1;
        total += count;
    }
}

char *file_writer_finish(FileWriter *writer, GError **error)
{
    end_file(writer);
    agent_begin(writer->call, FRAME_END);
    Frame reply;
    if (!files_expect(writer->call, REPLY_OK, &reply, error))
        return NULL;
    const char *path = frame_get_string(&reply);
    return agent_check(&reply, error) ? g_strdup(path) : NULL;
}
