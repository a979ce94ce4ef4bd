#include "base/socket.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>

static bool bind_unix(int fd, const char *path, mode_t mode, GError **error)
{
    g_autofree char *parent_path = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    auto_fd int parent = file_open(parent_path, O_PATH | O_DIRECTORY, 0, error);
    if (parent < 0)
        return false;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    g_snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", parent, name);
    unlinkat(parent, name, 0);
    return (bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
            fchmodat(parent, name, mode, 0) == 0 && listen(fd, SOMAXCONN) == 0) ||
           fail_errno(error, "cannot listen on %s", path);
}

int socket_listen_unix(const char *path, mode_t mode, GError **error)
{
    auto_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) {
        error_set_errno(error, "cannot make a socket");
        return -1;
    }
    return bind_unix(fd, path, mode, error) ? g_steal_fd(&fd) : -1;
}

int socket_connect_unix(const char *path, GError **error)
{
    auto_fd int file = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    auto_fd int fd = file < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    g_snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", file);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0) {
        error_set(error, ERROR_UNAVAILABLE, "cannot connect to %s: %s", path, g_strerror(errno));
        return -1;
    }
    return g_steal_fd(&fd);
}

typedef struct addrinfo AddressInfo;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AddressInfo, freeaddrinfo)

static AddressInfo *resolve(const char *host, int port, GError **error)
{
    g_autofree char *service = g_strdup_printf("%d", port);
    AddressInfo *found = NULL;
    int problem = getaddrinfo(host, service, &(AddressInfo){.ai_socktype = SOCK_STREAM}, &found);
    if (problem)
        error_set(error, ERROR_UNAVAILABLE, "cannot resolve %s: %s", host, gai_strerror(problem));
    return found;
}

char *socket_address_split(const char *address, int *ret_port)
{
    g_autofree char *uri = g_strconcat("tcp://", address, NULL);
    g_autofree char *host = NULL;
    g_uri_split_network(uri, G_URI_FLAGS_NONE, NULL, &host, ret_port, NULL);
    return host && *ret_port >= 0 ? g_steal_pointer(&host) : NULL;
}

int socket_bind_tcp(const char *address, bool takes_any_port, GError **error)
{
    int port = 0;
    g_autofree char *host = strchr(address, '/') ? NULL : socket_address_split(address, &port);
    g_autoptr(AddressInfo) found = host ? resolve(host, takes_any_port ? 0 : port, NULL) : NULL;
    if (!found) {
        error_set(error, ERROR_INVALID, "`%s` is not an address such as 127.0.0.1:8080", address);
        return -1;
    }
    auto_fd int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, found->ai_addr, found->ai_addrlen) < 0) {
        error_set_errno(error, "cannot listen on %s", address);
        return -1;
    }
    return g_steal_fd(&fd);
}

int socket_listen_tcp(const char *address, GError **error)
{
    auto_fd int fd = socket_bind_tcp(address, false, error);
    return fd >= 0 &&
                   (listen(fd, SOMAXCONN) == 0 || fail_errno(error, "cannot listen on %s", address))
               ? g_steal_fd(&fd)
               : -1;
}

char *socket_local_address(int listener)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    getsockname(listener, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    if (address.ss_family == AF_INET6)
        return g_strdup_printf("[%s]:%s", g_str_equal(host, "::") ? "::1" : host, port);
    return g_strdup_printf("%s:%s", g_str_equal(host, "0.0.0.0") ? "127.0.0.1" : host, port);
}

bool socket_connect(int fd, const struct sockaddr *address, socklen_t size, Deadline deadline,
                    GError **error)
{
    int problem = connect(fd, address, size) == 0 ? 0 : errno;
    if (problem == EINPROGRESS) {
        if (deadline_wait_fd(deadline, fd, POLLOUT) <= 0)
            return fail(error, ERROR_TIMEOUT, "timed out while connecting");
        socklen_t problem_size = sizeof problem;
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &problem_size);
    }
    if (problem)
        return fail(error, ERROR_UNAVAILABLE, "cannot connect: %s", g_strerror(problem));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return true;
}

int socket_connect_host(const char *host, int port, Deadline deadline, int64_t try_timeout,
                        GError **error)
{
    g_autoptr(AddressInfo) found = resolve(host, port, error);
    for (const AddressInfo *one = found; one; one = one->ai_next) {
        GError **if_last = one->ai_next ? NULL : error;
        auto_fd int fd = socket(one->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd < 0)
            error_set_errno(if_last, "cannot make a socket");
        else if (socket_connect(fd, one->ai_addr, one->ai_addrlen,
                                MIN(deadline, deadline_in(try_timeout)), if_last))
            return g_steal_fd(&fd);
    }
    return -1;
}

void socket_keep_alive(int fd, int idle_seconds, int period_seconds)
{
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof idle_seconds);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &period_seconds, sizeof period_seconds);
}

int socket_accept(int listener)
{
    for (;;) {
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0)
            return fd;
        if (errno == EINVAL || errno == EBADF || errno == ENOTSOCK)
            return -1;
        if (errno == EAGAIN) {
            if (deadline_wait_fd(DEADLINE_NEVER, listener, POLLIN) & POLLHUP)
                return -1;
        } else if (errno != EINTR && errno != ECONNABORTED) {
            g_usleep(MILLISECONDS(20)); /* nothing tells when a descriptor is free again */
        }
    }
}

typedef struct {
    int fd;
    ConnectionHandler serve;
    void *data;
} Service;

static void *serve_accepted(void *data)
{
    g_autofree Service *accepted = data;
    g_autoptr(Stream) connection = stream_new(accepted->fd);
    accepted->serve(connection, accepted->data);
    return NULL;
}

static void *accept_all(void *data)
{
    g_autofree Service *listener = data;
    for (int fd; (fd = socket_accept(listener->fd)) >= 0;) {
        Service *accepted = g_memdup2(listener, sizeof *listener);
        accepted->fd = fd;
        g_autoptr(GError) error = NULL;
        if (!thread_start("connection", serve_accepted, accepted, &error)) {
            log_warning("dropped a connection: %s", error->message);
            close(fd);
            g_free(accepted);
        }
    }
    return NULL;
}

bool socket_serve(int listener, ConnectionHandler serve, void *data, GError **error)
{
    Service *service = g_memdup2(&(Service){listener, serve, data}, sizeof *service);
    if (thread_start("accept", accept_all, service, error))
        return true;
    g_free(service);
    return false;
}

typedef struct {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(SOCKET_MAX_FDS * sizeof(int))];
} Rights;

static ssize_t try_send(int socket, const char *text, const int *fds, size_t fd_count)
{
    /* A gateway may not call sendmsg. */
    if (fd_count == 0)
        return send(socket, text, strlen(text), MSG_NOSIGNAL | MSG_DONTWAIT);
    size_t size = fd_count * sizeof *fds;
    Rights rights = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(char *)text, strlen(text)},
                             .msg_iovlen = 1,
                             .msg_control = rights.bytes,
                             .msg_controllen = CMSG_SPACE(size)};
    struct cmsghdr *header = (struct cmsghdr *)rights.bytes;
    *header = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), fds, size);
    return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool socket_send_packet(int socket, const char *text, const int *fds, size_t fd_count,
                        Deadline deadline, GError **error)
{
    g_assert(fd_count <= SOCKET_MAX_FDS);
    while (try_send(socket, text, fds, fd_count) < 0)
        if (errno != EAGAIN || deadline_wait_fd(deadline, socket, POLLOUT) <= 0)
            return fail(error, ERROR_UNAVAILABLE, "cannot send: %s", g_strerror(errno));
    return true;
}

bool socket_receive_packet(int socket, void *buffer, size_t size, int *ret_fds, size_t fd_count)
{
    g_assert(fd_count <= SOCKET_MAX_FDS);
    Rights rights;
    struct msghdr message = {.msg_iov = &(struct iovec){buffer, size},
                             .msg_iovlen = 1,
                             .msg_control = rights.bytes,
                             .msg_controllen = CMSG_LEN(fd_count * sizeof *ret_fds)};
    ssize_t count = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    const struct cmsghdr *header = count < 0 ? NULL : CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(ret_fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    return count == (ssize_t)size;
}

bool socket_send_fd(int socket, int fd, Deadline deadline, GError **error)
{
    return socket_send_packet(socket, " ", &fd, 1, deadline, NULL) ||
           fail(error, ERROR_CLOSED, "the peer did not take the descriptor");
}

int socket_receive_fd(int socket, Deadline deadline, GError **error)
{
    int fd = -1;
    if (deadline_wait_fd(deadline, socket, POLLIN) > 0)
        socket_receive_packet(socket, &(char){0}, 1, &fd, 1);
    if (fd < 0)
        error_set(error, ERROR_PROTOCOL, "the descriptor did not arrive");
    return fd;
}
