/* The download pushes and libarchive pulls, so the former has a thread, with a pipe between them.
 */
#include "base/cleanup.h"
#include "base/file.h"
#include "client/copy.h"

#include <fcntl.h>

#define PIPE_SIZE (1 << 20)

typedef struct {
    Copy *copy;
    int fd;
    bool counts, has_lost_reader;
    GError *failure;
} Download;

static bool pass_on(const char *bytes, size_t size, void *data, GError **error)
{
    Download *download = data;
    if (download->counts)
        copy_advance(download->copy, (int64_t)size);
    download->has_lost_reader = !file_write_all(download->fd, bytes, size, error);
    return !download->has_lost_reader;
}

static bool fetch(Download *download, GError **error)
{
    const Copy *copy = download->copy;
    bool follows =
        copy->follows || g_str_has_suffix(copy->source, "/") || copy_means_contents(copy->source);
    g_autofree char *path =
        copy_tar_path(copy, copy->source, follows && !copy->volume_id ? "&follow=true" : "");
    auto_json json_t *answer = client_send(
        copy->client, &(ClientRequest){"GET", path, .download = pass_on, .data = download}, error);
    return answer != NULL;
}

static void *fetch_into_pipe(void *data)
{
    Download *download = data;
    fetch(download, &download->failure);
    fd_clear(&download->fd);
    return NULL;
}

ssize_t copy_read_fd(void *buffer, size_t size, void *fd, GError **error)
{
    ssize_t count = TEMP_FAILURE_RETRY(read(*(int *)fd, buffer, size));
    return count >= 0 || fail_errno(error, "read") ? count : -1;
}

bool copy_stream_out(Copy *copy, TarConsumer consume, void *data, GError **error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "pipe");
    fcntl(ends[1], F_SETPIPE_SZ, PIPE_SIZE);
    Download download = {copy, ends[1]};
    GThread *thread = g_thread_new("download", fetch_into_pipe, &download);
    bool is_good = consume(copy_read_fd, &ends[0], data, error);
    close(ends[0]);
    g_thread_join(thread);

    g_autoptr(GError) failure = download.failure;
    if (!failure || download.has_lost_reader)
        return is_good;
    g_clear_error(error);
    g_propagate_error(error, g_steal_pointer(&failure));
    return false;
}

static bool unpack(TarSource source, void *source_data, void *copy, GError **error)
{
    g_autoptr(TarReader) reader = tar_reader_new(source, source_data, error);
    return reader && unpack_copy(copy, reader, error);
}

bool copy_out_of_sandbox(Copy *copy, GError **error)
{
    if (!g_str_equal(copy->destination, "-"))
        return copy_stream_out(copy, unpack, copy, error);
    return (!isatty(STDOUT_FILENO) ||
            fail(error, ERROR_INVALID, "a tar archive is not for a terminal; redirect it")) &&
           fetch(&(Download){copy, STDOUT_FILENO, .counts = true}, error);
}
