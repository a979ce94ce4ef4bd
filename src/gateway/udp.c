#include "gateway/udp.h"

#include "base/cleanup.h"
#include "base/thread.h"
#include "gateway/dns/dns.h"
#include "gateway/net/datagram.h"
#include "gateway/net/flow.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define MAX_LOOKUPS 128
#define MAX_EARLY_DATAGRAMS 16
#define DNS_MAX_REPLY_SIZE 512
#define DNS_MAX_QUERY_SIZE 4096
#define MAPPING_IDLE_TIMEOUT SECONDS(60)

typedef struct {
    Endpoints endpoints;
    Flow *flow;
    int fd;           /* the flow's upstream, or -1 while it is being dialled */
    GPtrArray *early; /* of GBytes: what the guest sent meanwhile */
    int64_t last_used;
} Mapping;

typedef struct {
    Endpoints endpoints;
    size_t size;
    uint8_t message[DNS_MAX_QUERY_SIZE];
} Lookup;

static GMutex lock;
static GQueue mappings;
static int lookup_count;

static void *answer_lookup(void *data)
{
    g_autofree Lookup *lookup = data;
    g_autoptr(GByteArray) reply = dns_answer(lookup->message, lookup->size, DNS_MAX_REPLY_SIZE);
    if (reply)
        datagram_reply(&lookup->endpoints, reply->data, reply->len);
    g_atomic_int_add(&lookup_count, -1);
    return NULL;
}

static void start_lookup(const Endpoints *endpoints, const uint8_t *message, size_t size)
{
    Lookup *lookup = g_new(Lookup, 1);
    lookup->endpoints = *endpoints;
    lookup->size = MIN(size, sizeof lookup->message);
    memcpy(lookup->message, message, lookup->size);
    if (g_atomic_int_add(&lookup_count, 1) < MAX_LOOKUPS &&
        thread_start("dns", answer_lookup, lookup, NULL))
        return;
    g_atomic_int_add(&lookup_count, -1);
    g_free(lookup);
    audit_record(&(AuditEvent){AUDIT_DENY, "dns", "platform", "too_many_connections"});
}

static void send_upstream(Mapping *mapping, const void *data, size_t size)
{
    mapping->last_used = g_get_monotonic_time();
    if (mapping->fd < 0 && mapping->early->len < MAX_EARLY_DATAGRAMS)
        g_ptr_array_add(mapping->early, g_bytes_new(data, size));
    else if (mapping->fd >= 0 && send(mapping->fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
        flows_count_bytes(size);
}

static void send_early_datagrams(Mapping *mapping)
{
    SCOPE_LOCK(&lock);
    mapping->fd = stream_fd(mapping->flow->upstream);
    for (size_t i = 0; i < mapping->early->len; i++)
        send_upstream(mapping, g_bytes_get_data(mapping->early->pdata[i], NULL),
                      g_bytes_get_size(mapping->early->pdata[i]));
    g_ptr_array_set_size(mapping->early, 0);
}

static Deadline idle_deadline(Mapping *mapping, bool is_used)
{
    SCOPE_LOCK(&lock);
    if (is_used)
        mapping->last_used = g_get_monotonic_time();
    return mapping->last_used + MAPPING_IDLE_TIMEOUT;
}

/* Returns false if the guest should learn that nobody is there. */
static bool relay_replies(Mapping *mapping)
{
    g_autofree uint8_t *buffer = g_malloc(DATAGRAM_MAX_SIZE);
    for (Deadline deadline = idle_deadline(mapping, true); deadline_poll_ms(deadline) > 0;) {
        int events = deadline_wait_fd(deadline, mapping->fd, POLLIN);
        ssize_t size = recv(mapping->fd, buffer, DATAGRAM_MAX_SIZE, MSG_DONTWAIT);
        if ((events & POLLHUP) || (size < 0 && errno != EAGAIN))
            return false;
        if (size >= 0) {
            datagram_reply(&mapping->endpoints, buffer, (size_t)size);
            flows_count_bytes((size_t)size);
        }
        deadline = idle_deadline(mapping, size >= 0);
    }
    return true;
}

static void mapping_free(Mapping *mapping)
{
    g_mutex_lock(&lock);
    g_queue_remove(&mappings, mapping);
    g_mutex_unlock(&lock);
    flow_close(mapping->flow);
    g_ptr_array_unref(mapping->early);
    g_free(mapping);
}

static void *serve_mapping(void *data)
{
    Mapping *mapping = data;
    g_autoptr(GError) error = NULL;
    if (flow_connect(mapping->flow, &error))
        send_early_datagrams(mapping);
    else if (!mapping->flow->verdict.is_allowed)
        flow_record_denial(mapping->flow, error->message);
    if (error || !relay_replies(mapping))
        datagram_refuse(&mapping->endpoints);
    mapping_free(mapping);
    return NULL;
}

static bool use_mapping(const Endpoints *endpoints, const uint8_t *data, size_t size)
{
    SCOPE_LOCK(&lock);
    for (GList *link = mappings.head; link; link = link->next) {
        Mapping *mapping = link->data;
        if (memcmp(&mapping->endpoints, endpoints, sizeof *endpoints) == 0) {
            send_upstream(mapping, data, size);
            return true;
        }
    }
    return false;
}

static void start_mapping(const Endpoints *endpoints, const uint8_t *data, size_t size)
{
    Address dialled = address_from_ipv4(endpoints->far_address);
    g_autoptr(Flow) flow = flow_open(NULL, &dialled, endpoints->far_port);
    if (!flow || !flow_decide(flow, NULL)) {
        if (flow)
            flow_record_denial(flow, NULL);
        datagram_refuse(endpoints);
        return;
    }
    Mapping *mapping = g_new(Mapping, 1);
    *mapping = (Mapping){*endpoints, g_steal_pointer(&flow), -1,
                         g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref)};
    send_upstream(mapping, data, size);
    g_mutex_lock(&lock);
    g_queue_push_head(&mappings, mapping);
    g_mutex_unlock(&lock);
    if (!thread_start("udp", serve_mapping, mapping, NULL))
        mapping_free(mapping);
}

void udp_receive(void)
{
    static uint8_t buffer[DATAGRAM_MAX_SIZE];
    Endpoints endpoints;
    ssize_t size = datagram_receive(buffer, &endpoints);
    if (size >= 0 && endpoints.far_port == DNS_PORT)
        start_lookup(&endpoints, buffer, (size_t)size);
    else if (size >= 0 && !use_mapping(&endpoints, buffer, (size_t)size))
        start_mapping(&endpoints, buffer, (size_t)size);
}
