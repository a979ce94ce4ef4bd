/* Port ingress: joins a connection from the host to a port of the guest. */
#include "agent/dial.h"

#include "agent/environment/published.h"
#include "agent/system.h"
#include "wire/link.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>

#define RELAY_BUFFER_SIZE 65536
#define CONNECT_TIMEOUT_SECONDS 10

typedef struct {
    int from, to;
    char *buffer;
    size_t start, end;
    bool has_ended;
} Direction;

int dial_address(const void *address, socklen_t size)
{
    auto_fd int fd =
        socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval timeout = {CONNECT_TIMEOUT_SECONDS};
    int on = 1;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0)
        return -1;
    if (connect(fd, address, size) == 0)
        return take_fd(&fd);
    if (errno == EINPROGRESS)
        errno = ETIMEDOUT;
    return -1;
}

/* A server that was told "localhost", or the guest's own name or address, may be on any of these.
 */
static int connect_to_port(uint16_t port)
{
    struct sockaddr_in four = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int fd = dial_address(&four, sizeof four);
    if (fd >= 0 || errno != ECONNREFUSED)
        return fd;

    struct sockaddr_in6 six = {AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    fd = dial_address(&six, sizeof six);
    static const char *const others[] = {LINK_WORKLOAD_GUEST_IP, "127.0.1.1"};
    for (size_t i = 0; i < COUNT_OF(others) && fd < 0; i++) {
        four.sin_addr.s_addr = inet_addr(others[i]);
        fd = dial_address(&four, sizeof four);
    }
    errno = ECONNREFUSED;
    return fd;
}

static struct pollfd next_wait(const Direction *direction)
{
    if (direction->start < direction->end)
        return (struct pollfd){direction->to, POLLOUT};
    return (struct pollfd){direction->has_ended ? -1 : direction->from, POLLIN};
}

static bool advance(Direction *direction)
{
    if (direction->start == direction->end) {
        ssize_t count = recv(direction->from, direction->buffer, RELAY_BUFFER_SIZE, MSG_DONTWAIT);
        if (count < 0)
            return errno == EAGAIN;
        direction->start = 0;
        direction->end = (size_t)count;
        direction->has_ended = count == 0;
        if (direction->has_ended)
            return shutdown(direction->to, SHUT_WR) == 0 || errno == ENOTCONN;
    }
    ssize_t count = send(direction->to, direction->buffer + direction->start,
                         direction->end - direction->start, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0)
        return errno == EAGAIN;
    direction->start += (size_t)count;
    return true;
}

/* True if all that the port sent has been passed on, and its end too. */
static bool relay(int host, int port)
{
    auto_free char *buffers = malloc((size_t)2 * RELAY_BUFFER_SIZE);
    if (!buffers)
        return false;
    Direction inward = {host, port, buffers};
    Direction outward = {port, host, buffers + RELAY_BUFFER_SIZE};
    while (!inward.has_ended || !outward.has_ended) {
        struct pollfd waits[] = {next_wait(&inward), next_wait(&outward)};
        if (poll(waits, COUNT_OF(waits), -1) < 0 || (waits[1].revents && !advance(&outward)))
            return false;
        if (!waits[0].revents || advance(&inward))
            continue;
        if (inward.start == inward.end)
            return false;
        /* The server has stopped reading, but its answer may still be on the way. */
        inward = (Direction){.has_ended = true};
    }
    return true;
}

static void reset_on_close(int fd)
{
    struct linger linger = {.l_onoff = 1};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
}

void dial_join(Connection *connection, int fd)
{
    const FrameBuffer *early = &connection->input;
    if (!connection_flush(connection) ||
        !write_all(fd, early->data + early->start, early->end - early->start) ||
        !relay(connection->fd, fd)) {
        reset_on_close(connection->fd);
        reset_on_close(fd);
    }
}

void serve_dial(Connection *connection, Frame *request)
{
    uint32_t port = frame_get_u32(request);
    request->is_bad |= port == 0 || port > UINT16_MAX;
    if (!request_is_sound(connection, request))
        return;
    auto_fd int fd = connect_to_port((uint16_t)port);
    if (fd < 0) {
        reply_errno(connection, "cannot reach port %u in the sandbox", port);
        return;
    }

    frame_put_u32(reply_ok(connection), published_is_stale());
    dial_join(connection, fd);
}
