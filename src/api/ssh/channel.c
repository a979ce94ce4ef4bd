#include "api/ssh/channel.h"

#include <poll.h>
#include <sys/socket.h>

#define PIECE_SIZE 65536
/* Several times the window that libssh grants, which it does not enforce. */
#define UNREAD_MAX ((uint32_t)8 << 20)

/* Neither libssh's buffer nor `input` shrinks, and each has held at most the peak. */
void channel_count_held(Channel *channel)
{
    int64_t size = (int64_t)channel->command_size + 2 * (int64_t)channel->unread_peak;
    peer_count_held(channel->peer, size - channel->counted_size);
    channel->counted_size = size;
}

/* Takes nothing, or libssh would grant the client more at once. */
static int on_data(G_GNUC_UNUSED ssh_session session, G_GNUC_UNUSED ssh_channel ssh,
                   G_GNUC_UNUSED void *bytes, uint32_t size, int is_stderr, void *data)
{
    Channel *channel = data;
    if (is_stderr)
        return (int)size;
    channel->unread_size = size;
    channel->unread_peak = MAX(channel->unread_peak, size);
    channel_count_held(channel);
    if (size > UNREAD_MAX)
        peer_fail(channel->peer, g_error_new(SPACE_ERROR, ERROR_PROTOCOL,
                                             "the client has sent more than its window allows"));
    return 0;
}

static void on_end(G_GNUC_UNUSED ssh_session session, G_GNUC_UNUSED ssh_channel ssh, void *data)
{
    ((Channel *)data)->has_input_ended = true;
}

static void on_close(ssh_session session, ssh_channel ssh, void *data)
{
    on_end(session, ssh, data);
    ((Channel *)data)->is_closed_by_client = true;
}

void channel_init(Channel *channel, Peer *peer, ssh_channel ssh)
{
    *channel = (Channel){peer, ssh,
                         .callbacks = {.userdata = channel,
                                       .channel_data_function = on_data,
                                       .channel_eof_function = on_end,
                                       .channel_close_function = on_close},
                         .input = g_byte_array_new()};
    ssh_callbacks_init(&channel->callbacks);
    ssh_set_channel_callbacks(ssh, &channel->callbacks);
}

void channel_done(Channel *channel)
{
    if (!channel->ssh)
        return;
    ssh_remove_channel_callbacks(channel->ssh, &channel->callbacks);
    ssh_channel_free(g_steal_pointer(&channel->ssh));
    g_byte_array_unref(channel->input);
    peer_count_held(channel->peer, -channel->counted_size);
}

/* All at once: any read makes libssh grant a whole window again. */
static void take_input(Channel *channel)
{
    uint32_t size = channel->unread_size;
    g_byte_array_set_size(channel->input, size);
    int count = ssh_channel_read_nonblocking(channel->ssh, channel->input->data, size, false);
    g_byte_array_set_size(channel->input, (guint)MAX(count, 0));
    channel->unread_size = count > 0 ? channel->unread_size - (uint32_t)count : 0;
}

static void pump_input(Channel *channel)
{
    Stream *stream = channel->ends[0].stream;
    GByteArray *input = channel->input;
    if (input->len == 0 && channel->unread_size > 0)
        take_input(channel);
    short wait = 0;
    ssize_t count = (ssize_t)input->len;
    if (input->len > 0 && !channel->is_input_refused)
        count = stream_try_write(stream, input->data, input->len, &wait, NULL);
    channel->is_input_refused |= count < 0 && !wait;
    g_byte_array_remove_range(input, 0,
                              channel->is_input_refused ? input->len : (guint)MAX(count, 0));
    if (input->len > 0 || channel->unread_size > 0) {
        peer_wait_for(channel->peer, stream_fd(stream), POLLOUT);
    } else if (channel->has_input_ended && !channel->is_input_passed) {
        stream_end_writing(stream);
        channel->is_input_passed = true;
    }
}

static void pump_output(Channel *channel, size_t index)
{
    Stream *stream = channel->ends[index].stream;
    if (!stream || channel->ends[index].has_ended)
        return;
    if (channel->is_closed_by_client) {
        shutdown(stream_fd(stream), SHUT_RD);
        channel->ends[index].has_ended = true;
        return;
    }
    uint32_t room = MIN(ssh_channel_window_size(channel->ssh), PIECE_SIZE);
    char piece[PIECE_SIZE];
    short wait = 0;
    /* One byte even with no room, to learn of the end. */
    ssize_t size = stream_try_read(stream, piece, MAX(room, 1), &wait, NULL);
    if (size <= 0) {
        channel->ends[index].has_ended = !wait;
        if (wait)
            peer_wait_for(channel->peer, stream_fd(stream), wait);
        return;
    }
    /* It takes nothing during a key exchange. The packet that ends either wait wakes the loop. */
    int count = room == 0 ? 0
                          : (index ? ssh_channel_write_stderr
                                   : ssh_channel_write)(channel->ssh, piece, (uint32_t)size);
    count = MAX(count, 0);
    stream_unread(stream, piece + count, (size_t)(size - count));
    if (count > 0)
        peer_wake(channel->peer);
}

void channel_pump(Channel *channel)
{
    pump_input(channel);
    for (size_t i = 0; i < G_N_ELEMENTS(channel->ends); i++)
        pump_output(channel, i);
}

bool channel_has_output_ended(const Channel *channel)
{
    return channel->ends[0].has_ended && (channel->ends[1].has_ended || !channel->ends[1].stream);
}

void channel_send_close(Channel *channel)
{
    if (!channel->is_closed_by_us)
        ssh_channel_close(channel->ssh);
    channel->is_closed_by_us = true;
}
