#include "docker/hijack.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define HEAD_PATIENCE SECONDS(10)

bool hijack_begin(Hijack *hijack, GError **error)
{
    HttpExchange *http = hijack->http;
    http->is_patient = true;
    http_header_set(http->response, "Content-Type",
                    hijack->is_raw ? "application/vnd.docker.raw-stream"
                                   : "application/vnd.docker.multiplexed-stream");
    hijack->is_upgraded = http_header_get(http->request, "Upgrade") != NULL;
    return hijack->is_upgraded ? http_respond_upgrade(http, "tcp", error)
                               : http_respond_start(http, 200, NULL, HTTP_SIZE_CHUNKED, error);
}

/* docker-py drops the bytes that it reads together with the 101. Nothing signals that a peer has
 * read, so this looks; usually once. */
static void await_head_taken(int fd)
{
    Deadline deadline = deadline_in(HEAD_PATIENCE);
    for (int unread = 0;
         ioctl(fd, SIOCOUTQ, &unread) == 0 && unread > 0 && deadline_poll_ms(deadline) > 0;)
        g_usleep(200);
}

bool hijack_write(Hijack *hijack, Channel channel, const void *bytes, size_t size)
{
    if (hijack->has_failed || size == 0)
        return !hijack->has_failed;
    Stream *stream = hijack->http->stream;
    if (hijack->is_upgraded && !hijack->has_written)
        await_head_taken(stream_fd(stream));
    hijack->has_written = true;
    uint32_t head[] = {GUINT32_TO_LE(channel), GUINT32_TO_BE((uint32_t)size)};
    g_autoptr(GString) frame = g_string_new_len((char *)head, hijack->is_raw ? 0 : sizeof head);
    g_string_append_len(frame, bytes, (gssize)size);
    hijack->has_failed = hijack->is_upgraded
                             ? !stream_write(stream, frame->str, frame->len, DEADLINE_NEVER, NULL)
                             : !http_write(hijack->http, frame->str, frame->len, NULL);
    return !hijack->has_failed;
}

bool hijack_start_input(Hijack *hijack, GThreadFunc carry, void *data, GError **error)
{
    return !hijack->is_upgraded || (hijack->input = g_thread_try_new("input", carry, data, error));
}

void hijack_carry_input(const Hijack *hijack, RemoteProcess *process)
{
    char buffer[REMOTE_INPUT_SIZE_MAX];
    for (ssize_t count; (count = stream_read(hijack->http->stream, buffer, sizeof buffer,
                                             DEADLINE_NEVER, NULL)) > 0;)
        remote_process_write(process, buffer, (size_t)count);
}

void hijack_end(Hijack *hijack)
{
    if (hijack->is_upgraded)
        shutdown(stream_fd(hijack->http->stream), hijack->input ? SHUT_RDWR : SHUT_WR);
    else if (!hijack->has_failed)
        http_respond_end(hijack->http, NULL);
    if (hijack->input)
        g_thread_join(hijack->input);
}

bool hijack_resize(DockerCall *call, RemoteProcess *process, GError **error)
{
    int64_t columns = 0;
    int64_t rows = 0;
    if (!docker_query_int(call, "w", &columns, error) || !docker_query_int(call, "h", &rows, error))
        return false;
    if (MIN(columns, rows) < 0 || MAX(columns, rows) > UINT16_MAX)
        return fail(error, ERROR_INVALID, "a terminal has at most %d columns and rows", UINT16_MAX);
    if (process)
        remote_process_resize(process, columns, rows);
    return docker_respond_empty(call, 200);
}
