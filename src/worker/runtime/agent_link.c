#include "worker/runtime/agent_link.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/socket.h"
#include "wire/frame.h"
#include "wire/messages.h"
#include "worker/jail/network.h"
#include "worker/snapshot/storage.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>

#define DIAL_TIMEOUT SECONDS(30)
/* Sooner than TCP would send a lost SYN again. */
#define FIRST_CONNECT_TIMEOUT MILLISECONDS(100)
#define RESIZE_TIMEOUT MINUTES(2)
#define HOSTNAME_DIGITS 12

static LinkPreamble preamble_for(const Vm *vm, LinkKind kind)
{
    LinkPreamble preamble = {LINK_MAGIC, LINK_VERSION, kind};
    memcpy(preamble.token, vm->token, sizeof preamble.token);
    return preamble;
}

static bool connect_agent(int fd, Deadline deadline, GError **error)
{
    struct sockaddr_in address = {
        AF_INET, htons(LINK_AGENT_PORT), {inet_addr(LINK_AGENT_GUEST_IP)}};
    return socket_connect(fd, (struct sockaddr *)&address, sizeof address, deadline, error);
}

/* A guest that is booting refuses connections, and one just restored may miss a packet. */
static Stream *reach_agent(const Vm *vm, Deadline deadline, GError **error)
{
    for (int64_t patience = FIRST_CONNECT_TIMEOUT;; patience = MIN(patience * 3 / 2, SECONDS(1))) {
        auto_fd int fd = network_socket(vm->network_fd, SOCK_STREAM, error);
        if (fd < 0)
            return NULL;
        if (connect_agent(fd, MIN(deadline_in(patience), deadline), NULL))
            return stream_new(g_steal_fd(&fd));
        if (deadline_wait_fd(deadline_in(MILLISECONDS(5)), vm->jail->pid_fd, POLLIN) > 0) {
            error_set(error, ERROR_INTERNAL, "the guest has stopped");
            return NULL;
        }
        if (deadline_poll_ms(deadline) == 0) {
            error_set(error, ERROR_TIMEOUT, "the guest's agent does not answer");
            return NULL;
        }
    }
}

/* If the agent replies with an errno, that is also left in *ret_errno, which may be NULL. */
static bool exchange(const Vm *vm, Stream *agent, const void *message, size_t size,
                     Deadline deadline, int *ret_errno, GError **error)
{
    if (!stream_write(agent, message, size, deadline, error))
        return false;
    struct pollfd waits[] = {{stream_fd(agent), POLLIN}, {vm->jail->pid_fd, POLLIN}};
    if (poll(waits, 2, deadline_poll_ms(deadline)) > 0 && !waits[0].revents)
        return fail(error, ERROR_INTERNAL, "the guest has stopped");
    LinkReply reply;
    if (!stream_read_exact(agent, &reply, sizeof reply, deadline, error))
        return fail_prefix(error, "the guest's agent");
    if (reply.magic != LINK_MAGIC)
        return fail(error, ERROR_PROTOCOL, "the guest's agent gave a malformed reply");
    if (ret_errno)
        *ret_errno = reply.error;
    return reply.error == 0 ||
           fail(error, ERROR_INTERNAL, "the guest's agent failed with errno %d", reply.error);
}

static void describe_identity(const char *sandbox_id, LinkHandshake *handshake)
{
    /* The end of an id is its random part. */
    g_snprintf(handshake->hostname, sizeof handshake->hostname, "sbx-%s",
               sandbox_id + strlen(sandbox_id) - MIN(strlen(sandbox_id), HOSTNAME_DIGITS));
    g_autofree char *digest = digest_bytes(sandbox_id, strlen(sandbox_id));
    digest[2 * sizeof handshake->machine_id] = '\0';
    hex_decode(digest, handshake->machine_id, sizeof handshake->machine_id);
}

static Stream *open_link(const Vm *vm, LinkKind kind, int64_t timeout, GError **error)
{
    LinkPreamble preamble = preamble_for(vm, kind);
    Deadline deadline = deadline_in(timeout);
    g_autoptr(Stream) agent = reach_agent(vm, deadline, error);
    return agent && stream_write(agent, &preamble, sizeof preamble, deadline, error)
               ? g_steal_pointer(&agent)
               : NULL;
}

bool agent_await_handshake(Vm *vm, int64_t timeout, GError **error)
{
    vm->awaited_handshake = open_link(vm, LINK_KIND_HANDSHAKE, timeout, error);
    return vm->awaited_handshake != NULL;
}

bool agent_await_request(Vm *vm, int64_t timeout, GError **error)
{
    vm->awaited_request = open_link(vm, LINK_KIND_REQUEST, timeout, error);
    return vm->awaited_request != NULL;
}

bool agent_handshake(Vm *vm, uint32_t flags, const char *sandbox_id, int64_t timeout,
                     GError **error)
{
    struct {
        LinkPreamble preamble;
        LinkHandshake body;
    } message = {preamble_for(vm, LINK_KIND_HANDSHAKE), {flags & ~HANDSHAKE_NEW_TOKEN}};
    random_bytes(message.body.entropy, sizeof message.body.entropy);
    memcpy(message.body.new_token, vm->token, LINK_TOKEN_SIZE);
    if (flags & HANDSHAKE_NEW_TOKEN)
        random_bytes(message.body.new_token, LINK_TOKEN_SIZE);
    if (flags & LINK_HANDSHAKE_NEW_IDENTITY)
        describe_identity(sandbox_id, &message.body);

    Deadline deadline = deadline_in(timeout);
    size_t sent = vm->awaited_handshake ? sizeof message.preamble : 0;
    g_autoptr(Stream) agent =
        sent ? g_steal_pointer(&vm->awaited_handshake) : reach_agent(vm, deadline, error);
    message.body.realtime_ns = clock_now() * 1000;
    if (!agent ||
        !exchange(vm, agent, (char *)&message + sent, sizeof message - sent, deadline, NULL, error))
        return false;
    memcpy(vm->token, message.body.new_token, LINK_TOKEN_SIZE);
    return true;
}

bool agent_ask(const Vm *vm, LinkKind kind, int64_t timeout, GError **error)
{
    LinkPreamble preamble = preamble_for(vm, kind);
    Deadline deadline = deadline_in(timeout);
    g_autoptr(Stream) agent = reach_agent(vm, deadline, error);
    return agent && exchange(vm, agent, &preamble, sizeof preamble, deadline, NULL, error);
}

bool agent_resize(const Vm *vm, Shape before, Shape shape, GError **error)
{
    struct {
        LinkPreamble preamble;
        LinkSize body;
    } message = {preamble_for(vm, LINK_KIND_RESIZE),
                 {shape.vcpu == before.vcpu ? 0 : (uint32_t)shape.vcpu,
                  shape.memory_mib == before.memory_mib ? 0 : (uint32_t)shape.memory_mib,
                  shape.disk_mib == before.disk_mib ? 0 : (uint64_t)MIB(shape.disk_mib)}};
    Deadline deadline = deadline_in(RESIZE_TIMEOUT);
    g_autoptr(Stream) agent = reach_agent(vm, deadline, error);
    int refusal = 0;
    if (agent && exchange(vm, agent, &message, sizeof message, deadline, &refusal, error))
        return true;
    if (refusal != EBUSY || shape.memory_mib >= before.memory_mib)
        return fail_prefix(error, "cannot resize the guest");
    g_clear_error(error);
    return fail(error, ERROR_CONFLICT,
                "the guest uses too much memory to go down to %" PRId64
                " MiB. Free some, or stop the sandbox first",
                shape.memory_mib);
}

bool agent_begin_trim(const Vm *vm, int64_t held, Deadline deadline, Stream **ret_agent,
                      GError **error)
{
    struct {
        LinkPreamble preamble;
        LinkTrim body;
    } message = {preamble_for(vm, LINK_KIND_TRIM), {held}};
    g_autoptr(Stream) agent = reach_agent(vm, deadline, error);
    int refusal = 0;
    if (agent && exchange(vm, agent, &message, sizeof message, deadline, &refusal, error))
        *ret_agent = g_steal_pointer(&agent);
    else if (refusal == EALREADY)
        g_clear_error(error);
    else
        return false;
    return true;
}

bool agent_warm_up(const Vm *vm, int64_t timeout, GError **error)
{
    g_autoptr(Stream) agent = open_link(vm, LINK_KIND_WARM_UP, timeout, error);
    if (!agent)
        return false;
    /* What it sends is left unread. */
    struct pollfd waits[] = {{stream_fd(agent), POLLRDHUP}, {vm->jail->pid_fd, POLLIN}};
    if (poll(waits, 2, deadline_poll_ms(deadline_in(timeout))) <= 0)
        return fail(error, ERROR_TIMEOUT, "the guest's first command does not end");
    return waits[0].revents || fail(error, ERROR_INTERNAL, "the guest has stopped");
}

bool agent_request(const Vm *vm, GBytes *request, int64_t timeout, GError **error)
{
    Deadline deadline = deadline_in(timeout);
    g_autoptr(Stream) agent = open_link(vm, LINK_KIND_REQUEST, timeout, error);
    uint32_t header[FRAME_HEADER_SIZE / sizeof(uint32_t)];
    return agent &&
           stream_write(agent, g_bytes_get_data(request, NULL), g_bytes_get_size(request), deadline,
                        error) &&
           stream_read_exact(agent, header, sizeof header, deadline, error) &&
           (header[1] == REPLY_OK || fail(error, ERROR_INTERNAL, "the guest's agent refused"));
}

bool agent_dial_begin(Vm *vm, AgentDial *ret, GError **error)
{
    g_autoptr(Stream) awaited = g_steal_pointer(&vm->awaited_request);
    /* An agent says nothing unasked, so one that can be read has been closed. */
    if (awaited && deadline_wait_fd(0, stream_fd(awaited), POLLIN) == 0) {
        *ret = (AgentDial){fcntl(stream_fd(awaited), F_DUPFD_CLOEXEC, 0), true};
        return ret->fd >= 0 || fail_errno(error, "cannot reach the guest's agent");
    }
    *ret = (AgentDial){network_socket(vm->network_fd, SOCK_STREAM, error), false,
                       preamble_for(vm, LINK_KIND_REQUEST)};
    return ret->fd >= 0;
}

int agent_dial_finish(AgentDial *dial, GError **error)
{
    auto_fd int fd = g_steal_fd(&dial->fd);
    if (dial->is_open)
        return g_steal_fd(&fd);
    if (!connect_agent(fd, deadline_in(DIAL_TIMEOUT), error)) {
        error_prefix(error, "the guest's agent");
        return -1;
    }
    /* Held back, so that it shares a packet with the request. */
    if (send(fd, &dial->preamble, sizeof dial->preamble, MSG_MORE | MSG_NOSIGNAL) < 0) {
        error_set(error, ERROR_UNAVAILABLE, "the guest's agent closed the connection");
        return -1;
    }
    return g_steal_fd(&fd);
}
