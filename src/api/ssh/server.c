#include "api/ssh/server.h"

#include "api/journal.h"
#include "api/ssh/session.h"
#include "base/cleanup.h"

#include <libssh/server.h>
#include <poll.h>
#include <sys/eventfd.h>

#define LOGIN_TIMEOUT_SECONDS 60
#define FAREWELL_TIMEOUT_MS 1000
#define USER_BYTES_MAX 256
#define DEFAULT_USER "_"
/* libssh reads a few KiB at a time. */
#define READS_IN_A_TURN 64

typedef struct {
    Peer peer;
    struct ssh_counter_struct traffic;
    Forwards *forwards;
    GPtrArray *sessions;
    bool is_logged_in;
} Server;

/* The API's key and certificate have identified both sides, so the host key proves nothing, and is
 * kept nowhere. */
static bool exchange_keys(ssh_session ssh, int fd, GError **error)
{
    auto_fd int owned = fd;
    ssh_key key = NULL;
    ssh_bind bind = ssh_bind_new();
    bool is_accepted =
        bind && ssh_bind_options_set(bind, SSH_BIND_OPTIONS_PROCESS_CONFIG, &(bool){false}) == 0 &&
        ssh_pki_generate(SSH_KEYTYPE_ED25519, 0, &key) == SSH_OK &&
        ssh_bind_options_set(bind, SSH_BIND_OPTIONS_IMPORT_KEY, key) == 0 &&
        ssh_bind_accept_fd(bind, ssh, fd) == SSH_OK;
    ssh_bind_free(bind);
    if (ssh_get_fd(ssh) == fd)
        owned = -1;
    if (!is_accepted)
        return fail(error, ERROR_INTERNAL, "cannot set an SSH server up");
    ssh_options_set(ssh, SSH_OPTIONS_TIMEOUT, &(long){LOGIN_TIMEOUT_SECONDS});
    ssh_set_auth_methods(ssh, SSH_AUTH_METHOD_PASSWORD);
    return ssh_handle_key_exchange(ssh) == SSH_OK ||
           fail(error, ERROR_PROTOCOL, "the SSH handshake failed: %s", ssh_get_error(ssh));
}

/* With no credential, or any password for a client that insists on one. */
static bool log_in(Server *server, ssh_message request)
{
    const char *user = ssh_message_auth_user(request);
    int method = ssh_message_subtype(request);
    if (server->is_logged_in || !user || strlen(user) > USER_BYTES_MAX ||
        (method != SSH_AUTH_METHOD_NONE && method != SSH_AUTH_METHOD_PASSWORD))
        return false;
    Peer *peer = &server->peer;
    peer->user = *user && !g_str_equal(user, DEFAULT_USER) ? g_strdup(user) : NULL;
    g_autofree char *event = g_strconcat("login as ", peer->user ? user : "the default user", NULL);
    GError *error = NULL;
    if (!journal_save_event(peer->call, event, &error)) {
        peer_fail(peer, error);
        return false;
    }
    server->is_logged_in = true;
    ssh_message_auth_reply_success(request, 0);
    return true;
}

/* A shared connection must not outlive its sandbox, whose name another may take. */
static bool open_session(Server *server, ssh_message request)
{
    GError *error = NULL;
    g_autoptr(Sandbox) sandbox = sandbox_load(server->peer.sandbox_id, &error);
    if (sandbox && sandbox->state == STATE_DELETED)
        error_set(&error, ERROR_NOT_FOUND, "the sandbox has been deleted");
    if (error) {
        peer_fail(&server->peer, error);
        return true;
    }
    SessionChannel *session = session_channel_accept(&server->peer, server->forwards, request);
    if (session)
        g_ptr_array_add(server->sessions, session);
    return session != NULL;
}

/* A request for any other channel gets no answer: that channel may have been freed. */
static bool serve_channel_request(const Server *server, ssh_message request)
{
    for (guint i = 0; i < server->sessions->len; i++) {
        SessionChannel *session = server->sessions->pdata[i];
        if (session_channel_is(session, ssh_message_channel_request_channel(request)))
            return session_channel_serve(session, request) &&
                   ssh_message_channel_request_reply_success(request) == SSH_OK;
    }
    return true;
}

/* False leaves it to libssh's default answer, which mostly is a refusal. */
static bool answer(Server *server, ssh_message request)
{
    int type = ssh_message_type(request);
    int subtype = ssh_message_subtype(request);
    if (!server->is_logged_in)
        return type == SSH_REQUEST_AUTH && log_in(server, request);
    if (type == SSH_REQUEST_CHANNEL)
        return serve_channel_request(server, request);
    if (type == SSH_REQUEST_CHANNEL_OPEN && subtype == SSH_CHANNEL_SESSION)
        return open_session(server, request);
    if (type == SSH_REQUEST_GLOBAL && subtype == SSH_GLOBAL_REQUEST_TCPIP_FORWARD)
        return forwards_listen(server->forwards, request);
    if (type == SSH_REQUEST_GLOBAL && subtype == SSH_GLOBAL_REQUEST_CANCEL_TCPIP_FORWARD)
        return forwards_cancel(server->forwards, request);
    return false;
}

/* False if there is nothing to read. */
static bool serve_request(Server *server)
{
    uint64_t received = server->traffic.in_bytes;
    ssh_message request = ssh_message_get(server->peer.ssh);
    if (!request)
        return server->traffic.in_bytes != received;
    if (server->is_logged_in && ssh_message_type(request) == SSH_REQUEST_CHANNEL_OPEN &&
        ssh_message_subtype(request) == SSH_CHANNEL_DIRECT_TCPIP) {
        forwards_connect(server->forwards, request);
        return true;
    }
    if (!answer(server, request) && !server->peer.fault)
        ssh_message_reply_default(request);
    ssh_message_free(request);
    return true;
}

/* True if the loop may sleep now: nothing has arrived that a channel has not seen. */
static bool take_turn(Server *server)
{
    Peer *peer = &server->peer;
    eventfd_read(peer->doorbell, &(eventfd_t){0});
    g_array_set_size(peer->waits, 0);
    int reads = 0;
    while (reads < READS_IN_A_TURN && !peer->fault && serve_request(server))
        reads++;
    uint64_t received = server->traffic.in_bytes;
    for (guint i = server->sessions->len; i-- > 0;)
        if (!session_channel_step(server->sessions->pdata[i]))
            g_ptr_array_remove_index(server->sessions, i);
    forwards_step(server->forwards);
    return reads < READS_IN_A_TURN && server->traffic.in_bytes == received;
}

static bool goes_on(const Peer *peer)
{
    return !peer->fault && ssh_is_connected(peer->ssh) &&
           !(ssh_get_status(peer->ssh) & (SSH_CLOSED | SSH_CLOSED_ERROR));
}

static void run_loop(Server *server)
{
    Peer *peer = &server->peer;
    Deadline login_deadline = deadline_in(SECONDS(LOGIN_TIMEOUT_SECONDS));
    while (goes_on(peer) && (server->is_logged_in || deadline_poll_ms(login_deadline) != 0)) {
        /* Nothing more is taken from either side until the client reads. */
        if (ssh_get_status(peer->ssh) & SSH_WRITE_PENDING) {
            deadline_wait_fd(DEADLINE_NEVER, ssh_get_fd(peer->ssh), POLLOUT);
            if (ssh_blocking_flush(peer->ssh, 0) == SSH_ERROR)
                return;
        } else if (take_turn(server) && goes_on(peer) &&
                   !(ssh_get_status(peer->ssh) & SSH_WRITE_PENDING)) {
            peer_wait_for(peer, ssh_get_fd(peer->ssh), POLLIN);
            peer_wait_for(peer, peer->doorbell, POLLIN);
            deadline_poll(&g_array_index(peer->waits, struct pollfd, 0), peer->waits->len,
                          server->is_logged_in ? DEADLINE_NEVER : login_deadline);
        }
    }
}

static void free_session(void *session)
{
    session_channel_free(session);
}

static void server_done(Server *server)
{
    Peer *peer = &server->peer;
    for (guint i = 0; i < server->sessions->len; i++)
        session_channel_hang_up(server->sessions->pdata[i]);
    g_ptr_array_unref(server->sessions);
    forwards_free(server->forwards);
#if LIBSSH_VERSION_INT >= SSH_VERSION_INT(0, 10, 0)
    g_autofree char *reason =
        peer->fault ? g_strconcat("space: ", peer->fault->message, NULL) : NULL;
    if (reason)
        ssh_session_set_disconnect_message(peer->ssh, reason);
#endif
    if (ssh_is_connected(peer->ssh))
        ssh_blocking_flush(peer->ssh, FAREWELL_TIMEOUT_MS);
    ssh_disconnect(peer->ssh);
    ssh_free(peer->ssh);
    g_array_unref(peer->waits);
    g_clear_error(&peer->fault);
    g_free(peer->user);
}

bool ssh_server_run(const ApiCall *call, const char *sandbox_id, int fd, GError **error)
{
    auto_fd int doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    ssh_session ssh = doorbell < 0 ? NULL : ssh_new();
    if (!ssh) {
        close(fd);
        return fail(error, ERROR_CAPACITY, "the server has too many streams open");
    }
    Server server = {
        {call, sandbox_id, NULL, ssh, doorbell, g_array_new(false, false, sizeof(struct pollfd))},
        .sessions = g_ptr_array_new_with_free_func(free_session)};
    server.forwards = forwards_new(&server.peer);
    bool has_begun = exchange_keys(ssh, fd, error);
    if (has_begun) {
        ssh_set_counters(ssh, &server.traffic, NULL);
        ssh_set_blocking(ssh, false);
        run_loop(&server);
    }
    server_done(&server);
    return has_begun;
}
