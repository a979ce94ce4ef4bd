#include "unit.h"

#include "base/cleanup.h"
#include "rpc/rpc.h"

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

static void *serve(void *data)
{
    static const RpcMethod methods[] = {{"echo", handle_echo}, {"refuse", handle_refuse}, {0}};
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_events_descriptors_and_errors_cross_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
