/* Copies between an SSH channel and streams, without blocking, and as fast as the slower side. */
#pragma once

#include "api/ssh/peer.h"

#include <libssh/callbacks.h>

typedef struct {
    Peer *peer;
    ssh_channel ssh;
    struct ssh_channel_callbacks_struct callbacks; /* their data is this channel */
    struct {
        Stream *stream; /* borrowed, or NULL */
        bool has_ended;
    } ends[2]; /* data in both directions; error output */

    uint32_t unread_size; /* that libssh holds */
    GByteArray *input;    /* taken from libssh, and not yet written */
    uint32_t unread_peak;
    size_t command_size;  /* of a session's command and variables */
    int64_t counted_size; /* by peer_count_held */
    bool has_input_ended, is_input_passed, is_input_refused;
    bool is_closed_by_client, is_closed_by_us;
} Channel;

/* Takes `ssh`. `channel` must not move afterwards. */
void channel_init(Channel *channel, Peer *peer, ssh_channel ssh);
void channel_done(Channel *channel);
/* Tells the peer how much the channel holds now. */
void channel_count_held(Channel *channel);

/* Does what it can now, and tells the peer what to wait for. */
void channel_pump(Channel *channel);
bool channel_has_output_ended(const Channel *channel);
void channel_send_close(Channel *channel);
