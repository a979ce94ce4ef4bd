#include "gateway/udp.h"

#include "gateway/dns/dns.h"
#include "gateway/net/datagram.h"
#include "gateway/net/flow.h"

#include <string.h>
#include <sys/socket.h>

#define MAX_LOOKUPS 128
#define MAX_EARLY_DATAGRAMS 16
#define DNS_MAX_REPLY_SIZE 512
#define DNS_MAX_QUERY_SIZE 4096
#define MAPPING_IDLE_TIMEOUT SECONDS(60)

typedef struct {
    Task task;
    Endpoints endpoints;
    Lookup *lookup;
} Question;

typedef struct {
    Task task;
    Endpoints endpoints;
    Flow *flow;
    Upstream *upstream;
    GPtrArray *early; /* of GBytes: what the guest sent before it was connected; then NULL */
} Mapping;

static GQueue mappings;
static int question_count;
static uint8_t buffer[DATAGRAM_MAX_SIZE];

static void answer_question(void *data)
{
    Question *question = data;
    g_autoptr(GByteArray) reply = NULL;
    if (lookup_answer(question->lookup, &reply) == PROGRESS_WAITING)
        return;
    if (reply)
        datagram_reply(&question->endpoints, reply->data, reply->len);
    question_count--;
    lookup_free(question->lookup);
    task_clear(&question->task);
    g_free(question);
}

static void start_question(const Endpoints *endpoints, size_t size)
{
    if (question_count == MAX_LOOKUPS) {
        audit_record(&(AuditEvent){AUDIT_DENY, "dns", "platform", "too_many_connections"});
        return;
    }
    question_count++;
    Question *question = g_new(Question, 1);
    *question = (Question){
        {answer_question, question},
        *endpoints,
        lookup_new(&question->task, buffer, MIN(size, DNS_MAX_QUERY_SIZE), DNS_MAX_REPLY_SIZE)};
    answer_question(question);
}

static void send_upstream(Mapping *mapping, const void *data, size_t size)
{
    if (mapping->early && mapping->early->len < MAX_EARLY_DATAGRAMS)
        g_ptr_array_add(mapping->early, g_bytes_new(data, size));
    if (mapping->early || mapping->flow->is_cut)
        return;
    Transport *transport = mapping->upstream->transport;
    transport->last_used = g_get_monotonic_time();
    if (send(stream_fd(transport->stream), data, size, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
        flows_count_bytes(size);
}

static Progress connect_mapping(Mapping *mapping)
{
    g_autoptr(GError) error = NULL;
    Progress progress = upstream_connect(mapping->upstream, &error);
    if (flow_adopt_denial(mapping->flow, error))
        flow_record_denial(mapping->flow, error->message);
    if (progress != PROGRESS_DONE)
        return progress;
    g_autoptr(GPtrArray) early = g_steal_pointer(&mapping->early);
    for (size_t i = 0; i < early->len; i++)
        send_upstream(mapping, g_bytes_get_data(early->pdata[i], NULL),
                      g_bytes_get_size(early->pdata[i]));
    return PROGRESS_DONE;
}

/* Fails if the guest should learn that nobody is there. */
static Progress relay_replies(Mapping *mapping)
{
    Progress progress = mapping->early ? connect_mapping(mapping) : PROGRESS_DONE;
    if (progress != PROGRESS_DONE)
        return progress;
    Transport *transport = mapping->upstream->transport;
    size_t size = 0;
    progress = transport_read(transport, buffer, sizeof buffer, &size);
    if (progress == PROGRESS_FAILED)
        return progress;
    if (progress == PROGRESS_DONE) {
        datagram_reply(&mapping->endpoints, buffer, size);
        flows_count_bytes(size);
    }
    return task_is_past(&mapping->task, transport->last_used + MAPPING_IDLE_TIMEOUT)
               ? PROGRESS_DONE
               : PROGRESS_WAITING;
}

static void run_mapping(void *data)
{
    Mapping *mapping = data;
    bool may_pass = mapping->flow && mapping->flow->verdict.is_allowed && !mapping->flow->is_cut;
    Progress progress = may_pass ? relay_replies(mapping) : PROGRESS_FAILED;
    if (progress == PROGRESS_WAITING)
        return;
    if (progress == PROGRESS_FAILED)
        datagram_refuse(&mapping->endpoints);
    g_queue_remove(&mappings, mapping);
    upstream_free(mapping->upstream);
    flow_close(mapping->flow);
    g_clear_pointer(&mapping->early, g_ptr_array_unref);
    task_clear(&mapping->task);
    g_free(mapping);
}

static void start_mapping(const Endpoints *endpoints, size_t size)
{
    Address dialled = address_from_ipv4(endpoints->far_address);
    Mapping *mapping = g_new(Mapping, 1);
    *mapping = (Mapping){{run_mapping, mapping},
                         *endpoints,
                         flow_open(&mapping->task, -1, &dialled, endpoints->far_port),
                         .early = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref)};
    if (mapping->flow && flow_decide(mapping->flow, NULL))
        mapping->upstream = upstream_new(mapping->flow);
    else if (mapping->flow)
        flow_record_denial(mapping->flow, NULL);
    g_queue_push_head(&mappings, mapping);
    send_upstream(mapping, buffer, size);
    run_mapping(mapping);
}

static int compare_endpoints(const void *mapping, const void *endpoints)
{
    return memcmp(&((const Mapping *)mapping)->endpoints, endpoints, sizeof(Endpoints));
}

void udp_receive(G_GNUC_UNUSED void *unused)
{
    Endpoints endpoints;
    ssize_t size = datagram_receive(buffer, &endpoints);
    if (size < 0)
        return;
    const GList *found = g_queue_find_custom(&mappings, &endpoints, compare_endpoints);
    if (found)
        send_upstream(found->data, buffer, (size_t)size);
    else if (endpoints.far_port == DNS_PORT)
        start_question(&endpoints, (size_t)size);
    else
        start_mapping(&endpoints, (size_t)size);
}
