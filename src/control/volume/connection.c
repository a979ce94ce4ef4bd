#include "control/volume/connection.h"

#include "base/log.h"
#include "control/files/files.h"

#include <errno.h>
#include <string.h>

/* A clone that copies holds writers up. */
#define REPLY_TIMEOUT MINUTES(10)
#define SHOWN_PATH_MAX 512

struct VolumeConnection {
    Stream *stream;
    FrameWriter output;
    FrameBuffer input;
};

VolumeConnection *volume_connection_open(const Volume *volume, bool is_read_only, GError **error)
{
    int fd = volume_connect(volume, is_read_only, error);
    return fd < 0 ? NULL : g_memdup2(&(VolumeConnection){stream_new(fd)}, sizeof(VolumeConnection));
}

void volume_connection_close(VolumeConnection *connection)
{
    stream_free(connection->stream);
    frame_writer_done(&connection->output);
    frame_buffer_done(&connection->input);
    g_free(connection);
}

ShareTarget volume_target(const char *path, uint64_t node)
{
    return (ShareTarget){node, .path = path[1] ? path + 1 : "."};
}

FrameWriter *volume_begin(VolumeConnection *connection, uint32_t type, const char *path,
                          uint64_t node)
{
    ShareTarget target = volume_target(path, node);
    frame_writer_reset(&connection->output);
    frame_begin(&connection->output, type);
    share_put_target(&connection->output, &target);
    return &connection->output;
}

bool volume_check_reply(const Frame *reply, GError **error)
{
    return !reply->is_bad ||
           fail(error, ERROR_PROTOCOL, "the volume's file server sent a malformed reply");
}

bool volume_fail(int number, const char *path, GError **error)
{
    g_autofree char *shortened = g_strndup(path, SHOWN_PATH_MAX);
    g_autofree char *shown = log_escape(shortened);
    const char *name = strerrorname_np(number);
    const char *cause = name ? g_strerror(number) : "unknown error";
    if (number == ELOOP)
        cause = "a link is in the way, and links are followed only in a sandbox";
    error_set(error, agent_code_for_errno((uint32_t)number), "%s: %s", shown, cause);
    if (name)
        error_add_detail(error, "errno", name);
    return files_explain(error);
}

bool volume_error_is(const GError *error, int number)
{
    return error && g_strcmp0(error_detail(error, "errno"), strerrorname_np(number)) == 0;
}

static bool receive(VolumeConnection *connection, Frame *ret, Deadline deadline, GError **error)
{
    FrameStatus status;
    while ((status = frame_buffer_next(&connection->input, ret)) == FRAME_INCOMPLETE) {
        size_t size = 0;
        void *space = frame_buffer_space(&connection->input, &size);
        if (!space)
            return fail(error, ERROR_INTERNAL, "out of memory");
        ssize_t count = stream_read(connection->stream, space, size, deadline, error);
        if (count <= 0)
            return count == 0 && fail(error, ERROR_UNAVAILABLE, "it has ended");
        connection->input.end += (size_t)count;
    }
    ret->is_bad = status != FRAME_READY || ret->type != SHARE_REPLY;
    return true;
}

bool volume_finish(VolumeConnection *connection, const char *path, Frame *ret, GError **error)
{
    const FrameWriter *output = &connection->output;
    if (output->is_bad)
        return volume_fail(ENAMETOOLONG, path, error);
    Deadline deadline = deadline_in(REPLY_TIMEOUT);
    Frame reply = {0};
    if (!stream_write(connection->stream, output->data, output->size, deadline, error) ||
        !receive(connection, &reply, deadline, error))
        return fail_prefix(error, "the volume's file server");
    uint32_t number = frame_get_u32(&reply);
    frame_get_u32(&reply);
    if (ret)
        *ret = reply;
    return volume_check_reply(&reply, error) &&
           (number == 0 || volume_fail((int)MIN(number, (uint32_t)UINT16_MAX), path, error));
}
