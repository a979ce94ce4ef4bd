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

bool detach_keys_parse(const char *text, DetachKeys *ret, GError **error)
{
    g_auto(GStrv) keys = g_strsplit(text && *text ? text : "ctrl-p,ctrl-q", ",", -1);
    *ret = (DetachKeys){0};
    for (char **key = keys; *key; key++) {
        bool is_control = g_regex_match_simple("^ctrl-[@a-z[\\\\\\]^_]\\z", *key, 0, 0);
        if ((!is_control && strlen(*key) != 1) || ret->length == DETACH_KEYS_MAX)
            return fail(error, ERROR_INVALID, "Invalid detach keys (%s) provided", text);
        ret->bytes[ret->length++] = (char)(is_control ? (*key)[strlen("ctrl-")] & 0x1f : **key);
    }
    return true;
}

/* Takes the keys out of `input`, which begins with those that were held back. Returns how many to
 * hold back now, which is all of them if the client has detached. */
static size_t cut_detach_keys(const DetachKeys *keys, GString *input)
{
    const char *whole = memmem(input->str, input->len, keys->bytes, keys->length);
    size_t held = whole ? keys->length : MIN(keys->length, input->len);
    while (!whole && held > 0 && memcmp(input->str + input->len - held, keys->bytes, held) != 0)
        held--;
    g_string_truncate(input, whole ? (size_t)(whole - input->str) : input->len - held);
    return held;
}

void hijack_carry_input(const Hijack *hijack, RemoteProcess *process)
{
    Stream *stream = hijack->http->stream;
    const DetachKeys *keys = &hijack->detach_keys;
    char buffer[REMOTE_INPUT_SIZE_MAX - DETACH_KEYS_MAX];
    size_t held = 0;
    for (ssize_t count;
         (count = stream_read(stream, buffer, sizeof buffer, DEADLINE_NEVER, NULL)) > 0;) {
        g_autoptr(GString) input = g_string_new_len(keys->bytes, (gssize)held);
        g_string_append_len(input, buffer, count);
        held = keys->length > 0 ? cut_detach_keys(keys, input) : 0;
        if (input->len > 0)
            remote_process_write(process, input->str, input->len);
        if (held > 0 && held == keys->length) {
            shutdown(stream_fd(stream), SHUT_RDWR);
            return;
        }
    }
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
