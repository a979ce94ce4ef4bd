#include "unit.h"

#include "base/cleanup.h"
#include "base/socket.h"
#include "rpc/rpc.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

static json_t *handle_echo(RpcCall *call, GError **error)
{
    call->result_fd = eventfd(42, EFD_CLOEXEC);
    return rpc_emit(call, json_integer(5), error) ? json_incref(call->params) : NULL;
}

static json_t *handle_refuse(G_GNUC_UNUSED RpcCall *call, GError **error)
{
    error_set(error, ERROR_CAPACITY, "no room");
    error_add_detail(error, "reason", "full");
    return NULL;
}

static json_t *handle_give_back(RpcCall *call, G_GNUC_UNUSED GError **error)
{
    call->result_fd = g_steal_fd(&call->fds[1]);
    return json_incref(call->params);
}

static const RpcMethod methods[] = {
    {"echo", handle_echo}, {"refuse", handle_refuse}, {"give_back", handle_give_back}, {0}};

static void *serve(void *data)
{
    g_autoptr(Stream) connection = data;
    rpc_serve_connection(connection, (const RpcMethod *const[]){methods, NULL}, NULL);
    return NULL;
}

static bool keep_event(json_t *event, void *data)
{
    *(int64_t *)data = json_integer_value(event);
    return true;
}

UNIT_TEST(results_events_descriptors_and_errors_cross_over)
{
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    GThread *server = g_thread_new("server", serve, stream_new(pair[1]));
    g_autoptr(Stream) connection = stream_new(pair[0]);

    int64_t event = 0;
    auto_fd int fd = -1;
    auto_json json_t *params = json_pack("{s:s}", "word", "hi");
    auto_json json_t *result = rpc_call(
        connection, &(RpcRequest){"echo", params, DEADLINE_NEVER, keep_event, &event, &fd}, NULL);
    eventfd_t counter = 0;
    assert_true(json_equal(result, params));
    assert_int_equal(event, 5);
    assert_int_equal(eventfd_read(fd, &counter), 0);
    assert_int_equal(counter, 42);

    g_autoptr(GError) error = NULL;
    assert_null(rpc_call(connection, &(RpcRequest){"refuse", NULL, DEADLINE_NEVER}, &error));
    assert_true(error_is(error, ERROR_CAPACITY));
    assert_string_equal(error_detail(error, "reason"), "full");
    g_clear_error(&error);

    /* An oversized length ends the connection before any of the message is read. */
    assert_true(stream_write(connection, "\xff\xff\xff\xff", 4, DEADLINE_NEVER, NULL));
    g_thread_join(server);
    assert_null(rpc_call(connection, &(RpcRequest){"echo", params, DEADLINE_NEVER}, &error));
    assert_true(rpc_error_is_broken(error));
}

/* Returns the packet's descriptor, or -1. */
static int expect_packet(int socket, const char *expected)
{
    char text[256];
    int fd = -1;
    deadline_wait_fd(DEADLINE_NEVER, socket, POLLIN);
    ssize_t size = recv(socket, text, sizeof text, MSG_PEEK);
    assert_true(size > 0 && socket_receive_packet(socket, text, (size_t)size, &fd, 1));
    auto_json json_t *received = json_parse(text, (size_t)size, NULL);
    auto_json json_t *wanted = json_parse(expected, strlen(expected), NULL);
    assert_true(json_equal(received, wanted));
    return fd;
}

static void *call_stats(void *channel)
{
    return channel_call(channel, &(RpcRequest){"stats", NULL, DEADLINE_NEVER}, NULL);
}

/* Gateways of the released version send and expect exactly these packets. */
UNIT_TEST(a_channel_keeps_its_wire_format)
{
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    auto_fd int peer = pair[0];
    g_autoptr(Channel) channel =
        channel_start(pair[1], &(ChannelService){methods, .max_packet_size = 256}, NULL);

    auto_fd int event = eventfd(42, EFD_CLOEXEC);
    assert_true(socket_send_packet(peer, "{\"id\":7,\"method\":\"give_back\",\"params\":[1]}",
                                   (int[]){STDERR_FILENO, event}, 2, DEADLINE_NEVER, NULL));
    auto_fd int fd = expect_packet(peer, "{\"id\":7,\"result\":[1]}");
    eventfd_t counter = 0;
    assert_int_equal(eventfd_read(fd, &counter), 0);
    assert_int_equal(counter, 42);

    GThread *caller = g_thread_new("caller", call_stats, channel);
    assert_int_equal(expect_packet(peer, "{\"id\":1,\"method\":\"stats\"}"), -1);
    assert_true(socket_send_packet(peer, "{\"id\":1,\"result\":5}", NULL, 0, DEADLINE_NEVER, NULL));
    auto_json json_t *result = g_thread_join(caller);
    assert_int_equal(json_integer_value(result), 5);

    /* An oversized packet ends the channel, and with it the call that waits. */
    caller = g_thread_new("caller", call_stats, channel);
    expect_packet(peer, "{\"id\":2,\"method\":\"stats\"}");
    g_autofree char *oversized = g_strdup_printf("{\"id\":2,\"result\":5}%256s", "");
    assert_true(socket_send_packet(peer, oversized, NULL, 0, DEADLINE_NEVER, NULL));
    assert_null(g_thread_join(caller));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_events_descriptors_and_errors_cross_over),
        cmocka_unit_test(a_channel_keeps_its_wire_format),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
