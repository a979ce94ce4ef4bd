#include "agent/sockets.h"

#include "agent/dial.h"
#include "agent/system.h"
#include "agent/user.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <resolv.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <sys/un.h>

#define BLANKS " \t\r"

typedef union {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
} Address;

static bool parse_address(const char *text, uint16_t port, Address *ret)
{
    *ret = (Address){.four = {AF_INET, htons(port)}};
    if (inet_pton(AF_INET, text, &ret->four.sin_addr) == 1)
        return true;
    *ret = (Address){.six = {AF_INET6, htons(port)}};
    return inet_pton(AF_INET6, text, &ret->six.sin6_addr) == 1;
}

static bool find_in_hosts(const char *name, uint16_t port, Address *ret)
{
    auto_free char *hosts = read_text(AT_FDCWD, "/etc/hosts");
    for (char *rest = hosts, *line = NULL; (line = strsep(&rest, "\n"));) {
        *strchrnul(line, '#') = '\0';
        char *words = NULL;
        const char *address = strtok_r(line, BLANKS, &words);
        for (const char *alias = NULL; address && (alias = strtok_r(NULL, BLANKS, &words));)
            if (strcasecmp(alias, name) == 0 && parse_address(address, port, ret))
                return true;
    }
    return false;
}

static bool find_in_dns(const char *name, uint16_t port, Address *ret)
{
    struct __res_state resolver = {0};
    if (res_ninit(&resolver) < 0)
        return false;
    unsigned char reply[4096];
    int size = res_nsearch(&resolver, name, ns_c_in, ns_t_a, reply, sizeof reply);
    res_nclose(&resolver);
    ns_msg message;
    if (size < 0 || (size_t)size > sizeof reply || ns_initparse(reply, size, &message) < 0)
        return false;
    ns_rr record;
    for (int i = 0; ns_parserr(&message, ns_s_an, i, &record) == 0; i++) {
        if (record.type == ns_t_a && record.rdlength == sizeof ret->four.sin_addr) {
            *ret = (Address){.four = {AF_INET, htons(port)}};
            memcpy(&ret->four.sin_addr, record.rdata, record.rdlength);
            return true;
        }
    }
    return false;
}

/* Not getaddrinfo, which would load the image's name service modules into PID 1. */
static bool resolve(Connection *connection, const char *name, uint16_t port, Address *ret)
{
    return parse_address(name, port, ret) || find_in_hosts(name, port, ret) ||
           find_in_dns(name, port, ret) ||
           reply_error(connection, EHOSTUNREACH, "the sandbox finds no host \"%.255s\"", name);
}

void serve_connect(Connection *connection, Frame *request)
{
    const char *host = frame_get_string(request);
    uint32_t port = frame_get_u32(request);
    request->is_bad |= port == 0 || port > UINT16_MAX;
    Address address;
    if (!request_is_sound(connection, request) ||
        !resolve(connection, host, (uint16_t)port, &address))
        return;
    auto_fd int fd = dial_address(&address, sizeof address);
    if (fd < 0) {
        reply_errno(connection, "cannot reach %.255s:%u from the sandbox", host, port);
        return;
    }
    reply_ok(connection);
    dial_join(connection, fd);
}

typedef struct Listener {
    LIST_ENTRY(Listener) link;
    uint64_t id;
    int fds[2]; /* the second is for IPv6, beside the first */
    uint16_t port;
    const char *path; /* to unlink */
} Listener;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, Listener) listeners;

static int bind_to(const struct sockaddr *address, socklen_t size)
{
    auto_fd int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int on = 1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return fd >= 0 && bind(fd, address, size) == 0 ? take_fd(&fd) : -1;
}

static bool listen_on_port(Connection *connection, const char *host, uint16_t port, Listener *ret)
{
    bool is_local = strcmp(host, "localhost") == 0;
    Address address;
    socklen_t size = sizeof address;
    if (!resolve(connection, is_local ? "127.0.0.1" : host, port, &address))
        return false;
    ret->fds[0] = bind_to(&address.any, size);
    if (ret->fds[0] < 0 || listen(ret->fds[0], SOMAXCONN) < 0 ||
        getsockname(ret->fds[0], &address.any, &size) < 0)
        return reply_errno(connection, "cannot listen on %.255s:%u in the sandbox", host, port);
    ret->port = ntohs(address.four.sin_port);
    if (is_local && parse_address("::1", ret->port, &address))
        ret->fds[1] = bind_to(&address.any, sizeof address);
    if (listen(ret->fds[1], SOMAXCONN) < 0)
        close_fd(&ret->fds[1]);
    return true;
}

/* Nobody can connect before the listen, so the mode is right in time. */
static bool listen_at_path(Connection *connection, const char *path, const char *owner,
                           Listener *ret)
{
    User user;
    if (!user_find(connection, owner, &user))
        return false;
    struct sockaddr_un address = {AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        return reply_error(connection, ENAMETOOLONG, "the socket's path is too long");
    memcpy(address.sun_path, path, strlen(path));
    ret->fds[0] = bind_to((struct sockaddr *)&address, sizeof address);
    ret->path = ret->fds[0] < 0 ? NULL : path;
    return (ret->path && chmod(path, 0600) == 0 && chown(path, user.uid, user.gid) == 0 &&
            listen(ret->fds[0], SOMAXCONN) == 0) ||
           reply_errno(connection, "cannot listen at %s in the sandbox", path);
}

static bool await_visitor(Connection *connection, const Listener *listener)
{
    struct pollfd waits[] = {
        {connection->fd, POLLRDHUP}, {listener->fds[0], POLLIN}, {listener->fds[1], POLLIN}};
    return connection_flush(connection) &&
           TEMP_FAILURE_RETRY(poll(waits, COUNT_OF(waits), -1)) > 0 && !waits[0].revents;
}

static void announce_visitors(Connection *connection, Listener *listener)
{
    static uint64_t last_id;
    pthread_mutex_lock(&lock);
    listener->id = ++last_id;
    LIST_INSERT_HEAD(&listeners, listener, link);
    pthread_mutex_unlock(&lock);

    FrameWriter *reply = reply_ok(connection);
    frame_put_u64(reply, listener->id);
    frame_put_u32(reply, listener->port);
    while (await_visitor(connection, listener) && reply_ok(connection) &&
           connection_receive(connection, &(Frame){0}))
        continue;

    pthread_mutex_lock(&lock);
    LIST_REMOVE(listener, link);
    pthread_mutex_unlock(&lock);
}

void serve_listen(Connection *connection, Frame *request)
{
    auto_free char *place = strdup(frame_get_string(request));
    uint32_t port = frame_get_u32(request);
    const char *owner = frame_get_string(request);
    request->is_bad |= !place || port > UINT16_MAX;
    if (!request_is_sound(connection, request) || !place)
        return;
    Listener listener = {.fds = {-1, -1}};
    if (place[0] == '/' ? listen_at_path(connection, place, owner, &listener)
                        : listen_on_port(connection, place, (uint16_t)port, &listener))
        announce_visitors(connection, &listener);
    if (listener.path)
        unlink(listener.path);
    close_fd(&listener.fds[0]);
    close_fd(&listener.fds[1]);
}

static int accept_visitor(uint64_t id)
{
    int fd = -1;
    pthread_mutex_lock(&lock);
    for (const Listener *each = LIST_FIRST(&listeners); each; each = LIST_NEXT(each, link))
        for (size_t i = 0; each->id == id && i < COUNT_OF(each->fds) && fd < 0; i++)
            fd = accept4(each->fds[i], NULL, NULL, SOCK_CLOEXEC);
    pthread_mutex_unlock(&lock);
    return fd;
}

void serve_accept(Connection *connection, Frame *request)
{
    uint64_t id = frame_get_u64(request);
    if (!request_is_sound(connection, request))
        return;
    auto_fd int fd = accept_visitor(id);
    if (fd < 0) {
        reply_error(connection, EAGAIN, "no connection waits");
        return;
    }
    reply_ok(connection);
    dial_join(connection, fd);
}
