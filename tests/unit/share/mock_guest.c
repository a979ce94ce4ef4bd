#include "mock_guest.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void *serve(void *data)
{
    MockGuest *guest = data;
    g_autoptr(Stream) stream = stream_new(guest->server_fd);
    g_autoptr(GError) error = NULL;
    g_assert_false(share_serve(stream, &guest->options, &error));
    g_assert_true(error_is(error, ERROR_CLOSED));
    return NULL;
}

MockGuest *guest_start(const char *root, bool is_read_only, const char *ledger_path, int64_t limit)
{
    int ends[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    MockGuest *guest = g_new(MockGuest, 1);
    *guest = (MockGuest){stream_new(ends[0]), .server_fd = ends[1], .notices = g_string_new(NULL)};
    guest->options = (ShareOptions){open(root, O_PATH | O_CLOEXEC), is_read_only, NULL, -1};
    if (ledger_path) {
        int flags = (is_read_only ? O_RDONLY : O_RDWR) | O_CREAT | O_CLOEXEC;
        guest->ledger = (Ledger){open(ledger_path, flags, 0600), limit, 0, guest->options.root_fd};
        guest->options.ledger = &guest->ledger;
    }
    guest->server = g_thread_new("server", serve, guest);
    return guest;
}

void guest_free(MockGuest *guest)
{
    stream_free(guest->stream);
    g_thread_join(guest->server);
    close(guest->options.root_fd);
    if (guest->options.ledger)
        close(guest->ledger.fd);
    frame_writer_done(&guest->output);
    frame_buffer_done(&guest->input);
    g_string_free(guest->notices, TRUE);
    g_free(guest);
}

FrameWriter *guest_begin(MockGuest *guest, uint32_t type, ShareTarget target)
{
    frame_writer_reset(&guest->output);
    frame_begin(&guest->output, type);
    share_put_target(&guest->output, &target);
    return &guest->output;
}

static Frame receive(MockGuest *guest)
{
    Frame frame;
    while (frame_buffer_next(&guest->input, &frame) != FRAME_READY) {
        size_t size = 0;
        void *space = frame_buffer_space(&guest->input, &size);
        ssize_t count = stream_read(guest->stream, space, size, deadline_in(MINUTES(1)), NULL);
        g_assert_cmpint(count, >, 0);
        guest->input.end += (size_t)count;
    }
    return frame;
}

int guest_finish(MockGuest *guest)
{
    g_assert_true(stream_write(guest->stream, guest->output.data, guest->output.size,
                               deadline_in(MINUTES(1)), NULL));
    Frame *frame = &guest->reply;
    while ((*frame = receive(guest)).type == SHARE_CHANGED) {
        unsigned node = (unsigned)frame_get_u64(frame);
        unsigned change = frame_get_u32(frame);
        g_string_append_printf(guest->notices, "%u:%u:%s ", node, change, frame_get_string(frame));
    }
    g_assert_cmpint(frame->type, ==, SHARE_REPLY);
    int error = (int)frame_get_u32(frame);
    guest->reply_flags = frame_get_u32(frame);
    return error;
}

int guest_ask(MockGuest *guest, uint32_t type, ShareTarget target)
{
    guest_begin(guest, type, target);
    return guest_finish(guest);
}

int guest_look_up(MockGuest *guest, ShareTarget directory, const char *name)
{
    frame_put_string(guest_begin(guest, SHARE_LOOK_UP, directory), name);
    return guest_finish(guest);
}

int guest_make(MockGuest *guest, ShareTarget directory, const char *name, uint32_t mode,
               const char *link_target, uint64_t node)
{
    FrameWriter *fields = guest_begin(guest, SHARE_MAKE, directory);
    frame_put_string(fields, name);
    frame_put_u32(fields, mode);
    frame_put_u32(fields, getuid());
    frame_put_u32(fields, getgid());
    frame_put_string(fields, link_target);
    frame_put_u64(fields, node);
    return guest_finish(guest);
}

int guest_link(MockGuest *guest, ShareTarget directory, const char *name, ShareTarget file)
{
    FrameWriter *fields = guest_begin(guest, SHARE_LINK, directory);
    frame_put_string(fields, name);
    share_put_target(fields, &file);
    return guest_finish(guest);
}

int guest_remove(MockGuest *guest, ShareTarget directory, const char *name, bool is_directory)
{
    FrameWriter *fields = guest_begin(guest, SHARE_REMOVE, directory);
    frame_put_string(fields, name);
    frame_put_u32(fields, is_directory);
    return guest_finish(guest);
}

int guest_rename(MockGuest *guest, ShareTarget from, const char *name, ShareTarget to,
                 const char *new_name)
{
    FrameWriter *fields = guest_begin(guest, SHARE_RENAME, from);
    frame_put_string(fields, name);
    share_put_target(fields, &to);
    frame_put_string(fields, new_name);
    frame_put_u32(fields, 0);
    return guest_finish(guest);
}

int guest_set(MockGuest *guest, ShareTarget file, uint32_t flags, ShareStat values)
{
    FrameWriter *fields = guest_begin(guest, SHARE_SET, file);
    frame_put_u32(fields, flags);
    share_put_stat(fields, &values);
    return guest_finish(guest);
}

int guest_open(MockGuest *guest, ShareTarget file, bool writes)
{
    frame_put_u32(guest_begin(guest, SHARE_OPEN, file), writes);
    return guest_finish(guest);
}

int guest_write(MockGuest *guest, ShareTarget file, uint64_t offset, ShareWriteMode mode,
                const char *text)
{
    FrameWriter *fields = guest_begin(guest, SHARE_WRITE, file);
    frame_put_u64(fields, offset);
    frame_put_u32(fields, mode);
    frame_put_rest(fields, text, strlen(text));
    return guest_finish(guest);
}

int guest_lock(MockGuest *guest, uint64_t node, uint64_t owner, uint32_t flags, uint32_t type,
               uint64_t first, uint64_t last)
{
    FrameWriter *fields = guest_begin(guest, SHARE_LOCK, NODE(node, ""));
    frame_put_u64(fields, owner);
    frame_put_u32(fields, flags);
    frame_put_u32(fields, type);
    frame_put_u64(fields, first);
    frame_put_u64(fields, last);
    return guest_finish(guest);
}
