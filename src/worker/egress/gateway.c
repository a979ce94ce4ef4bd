#include "worker/egress/gateway.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "rpc/gateway_methods.h"
#include "wire/link.h"
#include "worker/egress/dialer_link.h"
#include "worker/jail/bundle.h"
#include "worker/jail/jail.h"
#include "worker/jail/network.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

#define LOG_FILE "gateway.log"
#define MEMORY_LIMIT ((int64_t)384 << 20)
#define MAX_TASKS 1024
#define MAX_OPEN_FILES 2048
#define CPU_PERCENT 200
#define START_TRIES 5
#define START_PAUSE MILLISECONDS(50)
#define RESTART_DELAY SECONDS(1)
#define FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)
#define BACKLOG 256
#define UDP_BUFFER_SIZE (1 << 20)

/* The sockets that a gateway cannot make for itself. */

#define GATEWAY_FD_COUNT (GATEWAY_FD_END - GATEWAY_FD_LINK)

typedef struct {
    int fds[GATEWAY_FD_COUNT]; /* in the order that the gateway gets them */
} GatewaySockets;
#define GATEWAY_SOCKETS_INIT {{-1, -1, -1, -1}}

/* An abstract name belongs to the network namespace, and goes with the gateway. The VMM can reach
 * it too, so each end checks that root made the other. */
static const struct sockaddr_un link_address = {AF_UNIX, "\0gateway"};

static bool set_option(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value) == 0;
}

static bool bind_transparently(int fd)
{
    struct sockaddr_in address = {AF_INET, htons(GATEWAY_PORT), {htonl(INADDR_LOOPBACK)}};
    return set_option(fd, IPPROTO_IP, IP_TRANSPARENT, 1) &&
           bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
}

static bool make_inside(void *data, GError **error)
{
    int *fds = ((GatewaySockets *)data)->fds;
    int link = *fds++ = socket(AF_UNIX, SOCK_SEQPACKET | FLAGS, 0);
    int tcp = *fds++ = socket(AF_INET, SOCK_STREAM | FLAGS, 0);
    int udp = *fds++ = socket(AF_INET, SOCK_DGRAM | FLAGS, 0);
    int raw = *fds = socket(AF_INET, SOCK_RAW | FLAGS, IPPROTO_RAW);
    struct sockaddr_in guest = {AF_INET, 0, {inet_addr(LINK_WORKLOAD_GUEST_IP)}};
    return (bind(link, (const struct sockaddr *)&link_address, sizeof link_address) == 0 &&
            listen(link, BACKLOG) == 0 && set_option(tcp, SOL_SOCKET, SO_REUSEADDR, 1) &&
            set_option(tcp, IPPROTO_TCP, TCP_NODELAY, 1) && bind_transparently(tcp) &&
            listen(tcp, BACKLOG) == 0 && set_option(udp, IPPROTO_IP, IP_RECVORIGDSTADDR, 1) &&
            set_option(udp, SOL_SOCKET, SO_RCVBUFFORCE, UDP_BUFFER_SIZE) &&
            bind_transparently(udp) &&
            connect(raw, (struct sockaddr *)&guest, sizeof guest) == 0) ||
           fail_errno(error, "cannot make the gateway's sockets");
}

static void gateway_sockets_done(GatewaySockets *sockets)
{
    for (size_t i = 0; i < GATEWAY_FD_COUNT; i++)
        fd_clear(&sockets->fds[i]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GatewaySockets, gateway_sockets_done)

static bool connect_inside(void *ret_fd, GError **error)
{
    auto_fd int fd = socket(AF_UNIX, SOCK_SEQPACKET | FLAGS, 0);
    struct ucred peer;
    if (connect(fd, (const struct sockaddr *)&link_address, sizeof link_address) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        return fail_errno(error, "cannot connect to the gateway");
    if (peer.uid != 0)
        return fail(error, ERROR_INTERNAL, "another process has taken the gateway's place");
    *(int *)ret_fd = g_steal_fd(&fd);
    return true;
}

/* A new connection to the gateway in that namespace, or -1. It need not be running yet. */
static int gateway_sockets_connect(int network_fd, GError **error)
{
    int fd = -1;
    network_run_inside(network_fd, connect_inside, &fd, error);
    return fd;
}

/* Counted: its owner has a reference, and so has the watcher of each process. */
struct Gateway {
    GMutex lock;
    char *name;
    int network_fd; /* -1 once its owner has let go */
    Jail *jail;     /* may be NULL */
    char *folder;   /* NULL until it is watched */
    char *sandbox_id;
    json_t *policy;
};

static char *bundle;

bool gateways_prepare(GError **error)
{
    bundle = bundle_make((const BundleFile[]){{"program", NULL, embedded_gateway}, {0}}, error);
    return bundle;
}

static void clear_gateway(void *data)
{
    Gateway *gateway = data;
    g_mutex_clear(&gateway->lock);
    g_free(gateway->name);
    g_free(gateway->folder);
    g_free(gateway->sandbox_id);
    json_decref(gateway->policy);
}

static void gateway_unref(Gateway *gateway)
{
    g_atomic_rc_box_release_full(gateway, clear_gateway);
}

static bool tell_dialer(const Gateway *gateway, const char *method, int fd, GError **error)
{
    auto_json json_t *result =
        dialer_link_call(method, json_pack("{s:s}", "gateway", gateway->name), fd, error);
    return result;
}

static bool attach(const Gateway *gateway, GError **error)
{
    auto_fd int fd = gateway_sockets_connect(gateway->network_fd, error);
    return fd >= 0 && tell_dialer(gateway, DIALER_ATTACH, fd, error);
}

static bool launch(Gateway *gateway, GError **error)
{
    /* Before GLib 2.76, its own allocator keeps pages that malloc_trim cannot give back. */
    static const char *const environment[] = {"G_SLICE=always-malloc", NULL};
    g_clear_pointer(&gateway->jail, jail_free);
    g_auto(GatewaySockets) sockets = GATEWAY_SOCKETS_INIT;
    if (!network_run_inside(gateway->network_fd, make_inside, &sockets, error))
        return false;
    gateway->jail = jail_start(&(JailSpec){.name = gateway->name,
                                           .title = "space-gateway",
                                           .bundle = bundle,
                                           .arguments = (const char *const[]){NULL},
                                           .environment = environment,
                                           .network_fd = gateway->network_fd,
                                           .limits = {MEMORY_LIMIT, MAX_TASKS, CPU_PERCENT},
                                           .file_size_max = GATEWAY_MAX_FILE_SIZE,
                                           .open_files_max = MAX_OPEN_FILES,
                                           .fds = sockets.fds,
                                           .fd_count = GATEWAY_FD_COUNT},
                               error);
    return gateway->jail && attach(gateway, error);
}

/* A gateway that is killed as it starts must not fail the sandbox's create or wake. The
 * pause is for other jails being launched, which hold copies of its sockets until they exec. */
static bool insist(bool (*start)(Gateway *, GError **), Gateway *gateway, GError **error)
{
    for (int tries = 1; tries < START_TRIES; tries++) {
        if (start(gateway, NULL))
            return true;
        g_usleep(tries * START_PAUSE);
    }
    return start(gateway, error);
}

static Gateway *gateway_new(const char *vm_name, int network_fd)
{
    Gateway *gateway = g_atomic_rc_box_new0(Gateway);
    g_mutex_init(&gateway->lock);
    gateway->name = g_strconcat(vm_name, GATEWAY_JAIL_SUFFIX, NULL);
    gateway->network_fd = network_fd;
    return gateway;
}

Gateway *gateway_start(const char *vm_name, int network_fd, GError **error)
{
    Gateway *gateway = gateway_new(vm_name, network_fd);
    if (!insist(launch, gateway, error))
        g_clear_pointer(&gateway, gateway_free);
    return gateway;
}

/* One that cannot be started now must not cost the sandbox its VM; configuring tries again. */
Gateway *gateway_adopt(const char *vm_name, int network_fd)
{
    Gateway *gateway = gateway_new(vm_name, network_fd);
    gateway->jail = jail_adopt(gateway->name, NULL);
    if (!(gateway->jail && attach(gateway, NULL)) && !launch(gateway, NULL))
        g_clear_pointer(&gateway->jail, jail_free);
    return gateway;
}

void gateway_free(Gateway *gateway)
{
    if (!gateway)
        return;
    g_mutex_lock(&gateway->lock);
    if (gateway->jail && gateway->sandbox_id)
        tell_dialer(gateway, DIALER_SETTLE, -1, NULL);
    g_clear_pointer(&gateway->jail, jail_free);
    gateway->network_fd = -1;
    g_mutex_unlock(&gateway->lock);
    gateway_unref(gateway);
}

static bool send_policy(const Gateway *gateway, GError **error)
{
    g_autofree char *path = path_join(gateway->folder, GATEWAY_NAMES_FILE);
    auto_fd int names = file_open(path, O_RDWR | O_CREAT, 0600, error);
    if (names < 0)
        return false;
    auto_json json_t *result =
        dialer_link_call(DIALER_CONFIGURE,
                         json_pack("{s:s, s:s, s:O*}", "gateway", gateway->name, "sandbox_id",
                                   gateway->sandbox_id, "policy", gateway->policy),
                         names, error);
    return result;
}

static void revive(void *data);

static bool watch(Gateway *gateway, GError **error)
{
    g_autofree char *log = path_join(gateway->folder, LOG_FILE);
    if (jail_watch(gateway->jail, log, revive, g_atomic_rc_box_acquire(gateway), error))
        return true;
    gateway_unref(gateway);
    return false;
}

static bool replace(Gateway *gateway, GError **error)
{
    if (launch(gateway, error) && (!gateway->sandbox_id || send_policy(gateway, error)) &&
        watch(gateway, error))
        return true;
    g_clear_pointer(&gateway->jail, jail_free);
    return false;
}

/* Returns false if it should be tried again. */
static bool replace_if_dead(Gateway *gateway)
{
    SCOPE_LOCK(&gateway->lock);
    if (gateway->network_fd < 0 || (gateway->jail && !jail_has_ended(gateway->jail)))
        return true;
    g_autoptr(GError) error = NULL;
    bool is_replaced = replace(gateway, &error);
    log_warning("the gateway %s has died; %s", gateway->name,
                is_replaced ? "started another" : error->message);
    return is_replaced;
}

static void revive(void *data)
{
    int64_t delay = RESTART_DELAY;
    do {
        g_usleep((gulong)delay);
        delay = MIN(2 * delay, MINUTES(1));
    } while (!replace_if_dead(data));
    gateway_unref(data);
}

bool gateway_watch(Gateway *gateway, const char *folder, GError **error)
{
    SCOPE_LOCK(&gateway->lock);
    g_free(gateway->folder);
    gateway->folder = g_strdup(folder);
    return !gateway->jail || watch(gateway, error);
}

bool gateway_configure(Gateway *gateway, const char *sandbox_id, const char *folder, json_t *policy,
                       GError **error)
{
    SCOPE_LOCK(&gateway->lock);
    g_free(gateway->folder);
    g_free(gateway->sandbox_id);
    json_decref(gateway->policy);
    gateway->folder = g_strdup(folder);
    gateway->sandbox_id = g_strdup(sandbox_id);
    gateway->policy = json_deep_copy(policy);
    /* One that does not confirm may still hold the old policy, and flows under it. */
    return (gateway->jail && send_policy(gateway, NULL)) || insist(replace, gateway, error);
}

json_t *gateway_stats(const Gateway *gateway, GError **error)
{
    json_t *params = json_pack("{s:s*}", "gateway", gateway ? gateway->name : NULL);
    return dialer_link_call(DIALER_STATS, params, -1, error);
}
