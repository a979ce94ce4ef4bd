#include "base/socket.h"

#include "base/cleanup.h"
#include "base/file.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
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
            g_usleep(MILLISECONDS(20));
        }
    }
}
