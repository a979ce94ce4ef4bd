#include "api/ssh/session.h"

#include "api/journal.h"
#include "api/ssh/channel.h"
#include "api/ssh/command.h"
#include "base/cleanup.h"
#include "base/id.h"

#include <libssh/server.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define VARIABLES_MAX 128
#define VARIABLE_BYTES_MAX 32768
#define SIDE_MAX 1000

struct SessionChannel {
    Channel channel; /* first, for its callbacks */
    Forwards *forwards;
    SshCommand command;
    Task task;
    bool wants_agent;
};

static void on_agent_request(G_GNUC_UNUSED ssh_session ssh, G_GNUC_UNUSED ssh_channel channel,
                             void *session)
{
    ((SessionChannel *)session)->wants_agent = true;
}

static void on_signal(G_GNUC_UNUSED ssh_session ssh, G_GNUC_UNUSED ssh_channel channel,
                      const char *name, void *session)
{
    SshCommand *command = &((SessionChannel *)session)->command;
    for (int number = 1; number < NSIG; number++)
        if (g_strcmp0(sigabbrev_np(number), name) == 0)
            command->signal = number;
    eventfd_write(command->changed, 1);
}

SessionChannel *session_channel_accept(Peer *peer, Forwards *forwards, ssh_message request)
{
    auto_fd int changed = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (changed < 0 || !peer_reserve(peer, NULL))
        return NULL;
    ssh_channel channel = ssh_message_channel_request_open_reply_accept(request);
    if (!channel) {
        peer_release(peer);
        return NULL;
    }
    SessionChannel *session = g_new0(SessionChannel, 1);
    channel_init(&session->channel, peer, channel);
    session->channel.callbacks.channel_auth_agent_req_function = on_agent_request;
    session->channel.callbacks.channel_signal_function = on_signal;
    session->forwards = forwards;
    SshCommand *command = &session->command;
    command->sandbox_id = peer->sandbox_id;
    command->user = peer->user;
    command->changed = g_steal_fd(&changed);
    /* By these, bash knows to read ~/.bashrc for a command. */
    command->env = json_pack("{s:s, s:s}", "SSH_CLIENT", "127.0.0.1 0 22", "SSH_CONNECTION",
                             "127.0.0.1 0 127.0.0.1 22");
    return session;
}

void session_channel_hang_up(SessionChannel *session)
{
    for (size_t i = 0; i < G_N_ELEMENTS(session->channel.ends); i++)
        if (session->channel.ends[i].stream)
            stream_abort(session->channel.ends[i].stream);
}

void session_channel_free(SessionChannel *session)
{
    SshCommand *command = &session->command;
    session_channel_hang_up(session);
    task_done(&session->task);
    channel_done(&session->channel);
    for (size_t i = 0; i < G_N_ELEMENTS(command->streams); i++) {
        stream_free(session->channel.ends[i].stream);
        stream_free(command->streams[i]);
    }
    fd_clear(&command->changed);
    json_decref(command->env);
    g_free(command->script);
    g_free(command->process_id);
    peer_release(session->channel.peer);
    g_free(session);
}

bool session_channel_is(const SessionChannel *session, ssh_channel channel)
{
    return session->channel.ssh == channel;
}

/* Clients send their locale unasked, which most images lack. */
static bool set_variable(SessionChannel *session, const char *name, const char *value)
{
    json_t *env = session->command.env;
    if (!name || !value || g_str_equal(name, "LANG") || g_str_has_prefix(name, "LC_"))
        return false;
    size_t size = strlen(name) + strlen(value);
    if (json_object_size(env) >= VARIABLES_MAX || size > VARIABLE_BYTES_MAX ||
        json_object_set_new(env, name, json_string(value)) != 0)
        return false;
    session->channel.command_size += size;
    channel_count_held(&session->channel);
    return true;
}

/* libssh would have callbacks used for these. With those, no request could be answered later. */
G_GNUC_BEGIN_IGNORE_DEPRECATIONS
static bool set_size(SessionChannel *session, ssh_message request)
{
    int columns = ssh_message_channel_request_pty_width(request);
    int rows = ssh_message_channel_request_pty_height(request);
    session->command.size = (uint32_t)(columns > 0 ? MIN(columns, SIDE_MAX) : 80) << 16 |
                            (uint32_t)(rows > 0 ? MIN(rows, SIDE_MAX) : 24);
    return eventfd_write(session->command.changed, 1) == 0;
}

static bool add_terminal(SessionChannel *session, ssh_message request)
{
    const char *kind = ssh_message_channel_request_pty_term(request);
    if (kind && *kind)
        set_variable(session, "TERM", kind);
    return set_size(session, request);
}
G_GNUC_END_IGNORE_DEPRECATIONS

static bool prepare(SessionChannel *session, GError **error)
{
    SshCommand *command = &session->command;
    for (size_t i = 0; i < G_N_ELEMENTS(command->streams); i++) {
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
            return fail_errno(error, "cannot start a command");
        session->channel.ends[i].stream = stream_new(ends[0]);
        command->streams[i] = stream_new(ends[1]);
    }
    if (session->wants_agent) {
        const char *path = forwards_agent_path(session->forwards, error);
        if (!path)
            return fail_prefix(error, "cannot forward the agent");
        json_object_set_new(command->env, "SSH_AUTH_SOCK", json_string(path));
    }
    const char *kind = command->script ? "command" : "shell";
    g_autofree char *event =
        g_strjoin(" ", command->is_sftp ? "sftp" : kind, command->process_id, NULL);
    return journal_save_event(session->channel.peer->call, event, error);
}

static bool start(SessionChannel *session, const char *script, bool is_sftp)
{
    SshCommand *command = &session->command;
    command->process_id = id_new("proc_");
    command->script = g_strdup(script);
    command->is_sftp = is_sftp;
    session->channel.command_size += script ? strlen(script) : 0;
    channel_count_held(&session->channel);
    GError *error = NULL;
    if (!prepare(session, &error)) {
        peer_fail(session->channel.peer, error);
        return false;
    }
    task_start(&session->task, session->channel.peer, ssh_command_run, command);
    return true;
}

bool session_channel_serve(SessionChannel *session, ssh_message request)
{
    int type = ssh_message_subtype(request);
    if (type == SSH_CHANNEL_REQUEST_WINDOW_CHANGE)
        return session->command.size && set_size(session, request);
    if (session->command.process_id)
        return false;
    switch (type) {
    case SSH_CHANNEL_REQUEST_PTY:
        return add_terminal(session, request);
    case SSH_CHANNEL_REQUEST_ENV:
        return set_variable(session, ssh_message_channel_request_env_name(request),
                            ssh_message_channel_request_env_value(request));
    case SSH_CHANNEL_REQUEST_SHELL:
        return start(session, NULL, false);
    case SSH_CHANNEL_REQUEST_EXEC:
        return start(session, ssh_message_channel_request_command(request), false);
    case SSH_CHANNEL_REQUEST_SUBSYSTEM:
        return g_strcmp0(ssh_message_channel_request_subsystem(request), "sftp") == 0 &&
               start(session, NULL, true);
    default:
        return false;
    }
}

bool session_channel_step(SessionChannel *session)
{
    Channel *channel = &session->channel;
    Task *task = &session->task;
    if (!task->run)
        return !channel->is_closed_by_client;
    bool has_ended = task->has_ended;
    if (has_ended && task->error)
        peer_fail(channel->peer, g_steal_pointer(&task->error));
    channel_pump(channel);
    if (channel->is_closed_by_client) {
        session_channel_hang_up(session);
        channel_send_close(channel);
        return !has_ended;
    }
    if (has_ended && channel_has_output_ended(channel) && !channel->is_closed_by_us) {
        ssh_channel_request_send_exit_status(channel->ssh, session->command.exit_code);
        channel_send_close(channel);
    }
    return true;
}
