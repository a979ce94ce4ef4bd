/* What holds even if a gateway is taken over. The test plays the gateway and the api, and the only
 * host that anything can reach is a loopback port of its own. */
#include "unit.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/id.h"
#include "base/thread.h"
#include "gateway/confine.h"
#include "gateway/dialer/api_link.h"
#include "gateway/dialer/requests.h"
#include "gateway/dialer/spool.h"
#include "gateway/dialer/tenant.h"
#include "rpc/egress_methods.h"
#include "rpc/rpc.h"
#include "rules.h"

#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define SANDBOX "sbx_00000000-0000-7000-8000-000000000001"
#define API_CONNECTIONS 2
#define LINE                                                                                       \
    "{\"time\":1,\"count\":1,\"kind\":\"deny\",\"protocol\":\"dns\",\"rule\":\"r\","               \
    "\"reason\":\"r\"}\n"

static json_t *appended;
static bool is_api_failing;
static GAsyncQueue *stalled, *released;

static json_t *append(RpcCall *call, GError **error)
{
    json_array_extend(appended, json_object_get(call->params, "records"));
    if (is_api_failing)
        error_set(error, ERROR_UNAVAILABLE, "the reply is lost");
    return is_api_failing ? NULL : json_object();
}

static json_t *repeat(RpcCall *call, G_GNUC_UNUSED GError **error)
{
    return json_incref(call->params);
}

/* Says that it has the call, and answers when the test lets it. */
static json_t *stall(G_GNUC_UNUSED RpcCall *call, G_GNUC_UNUSED GError **error)
{
    g_async_queue_push(stalled, "");
    g_async_queue_pop(released);
    return json_object();
}

static json_t *approve_reads(RpcCall *call, G_GNUC_UNUSED GError **error)
{
    bool is_read = g_strcmp0(json_get_string(call->params, "action"), "read") == 0;
    return json_pack("{s:s}", "state", is_read ? "approved" : "rejected");
}

static void *play_api(void *data)
{
    static const RpcMethod methods[] = {{API_AUDIT_APPEND, append},
                                        {API_SECRET_LEASE, repeat},
                                        {API_AUTHORITY_ISSUE, stall},
                                        {API_APPROVAL_ASK, approve_reads},
                                        {0}};
    rpc_serve_connection(data, (const RpcMethod *const[]){methods, NULL}, NULL);
    return NULL;
}

static json_t *agree(G_GNUC_UNUSED RpcCall *call, G_GNUC_UNUSED GError **error)
{
    return json_object();
}

static Channel *play_gateway(const char *name, const char *policy, const char *site)
{
    static const RpcMethod methods[] = {{GATEWAY_CONFIGURE, agree}, {0}};
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    Channel *channel = channel_start(
        ends[0], &(ChannelService){methods, .max_packet_size = CHANNEL_MAX_PACKET_SIZE}, NULL);
    g_auto(NetworkRules) rules = rules_of(policy, site);
    assert_true(tenant_attach(name, ends[1], gateway_requests, NULL));
    assert_true(tenant_configure(name, SANDBOX, &rules, STDERR_FILENO, NULL));
    return channel;
}

static json_t *ask(Channel *channel, const char *method, const char *params, GError **error)
{
    auto_json json_t *json = quoted_json(params);
    return channel_call(channel, &(RpcRequest){method, json, deadline_in(SECONDS(60))}, error);
}

static void assert_forbidden(Channel *channel, const char *method, const char *params)
{
    g_autoptr(GError) error = NULL;
    assert_null(ask(channel, method, params, &error));
    assert_int_equal(error_code(error), ERROR_FORBIDDEN);
}

static int listen_on_loopback(int type, struct sockaddr_in *ret)
{
    int fd = socket(AF_INET, type, 0);
    *ret = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    assert_int_equal(bind(fd, (struct sockaddr *)ret, sizeof *ret), 0);
    getsockname(fd, (struct sockaddr *)ret, &(socklen_t){sizeof *ret});
    listen(fd, 8);
    return fd;
}

UNIT_TEST(the_dialer_checks_each_dial_again)
{
    struct sockaddr_in address;
    auto_fd int listener = listen_on_loopback(SOCK_STREAM, &address);
    int port = ntohs(address.sin_port);
    g_autofree char *site =
        g_strdup_printf("{'opened': [{'ip': '127.0.0.1', 'ports': [%d]}]}", port);
    g_autofree char *route = g_strdup_printf("{'address': '127.0.0.1', 'port': %d}", port);
    g_autoptr(Channel) allowed = play_gateway("gateway", ALLOW_ALL, site);
    auto_json json_t *result = ask(allowed, DIALER_DIAL, route, NULL);
    assert_string_equal(json_get_string(result, "address"), "127.0.0.1");
    g_autoptr(Channel) denied = play_gateway("gateway", NULL, site);
    assert_forbidden(denied, DIALER_DIAL, route);
    g_autoptr(Channel) unopened = play_gateway("gateway", ALLOW_ALL, NULL);
    assert_forbidden(unopened, DIALER_DIAL, route);
}

static const char policy_with_credential[] =
    "{'egress': {'default_action': 'deny', 'allow': [{'wildcard_domain': '*.a.test'}]},"
    " 'network_credential_rules': [{'rule_id': 'r', 'destination': {'exact_host': 'x.a.test'},"
    " 'credential_header_bindings': [{'header_name': 'a', 'credential_name': 'T'}]},"
    " {'rule_id': 'not allowed', 'destination': {'exact_host': 'b.test'},"
    " 'credential_header_bindings': [{'header_name': 'a', 'credential_name': 'T'}]}]}";

UNIT_TEST(a_gateway_leases_only_what_its_policy_names)
{
    g_autoptr(Channel) channel = play_gateway("gateway", policy_with_credential, NULL);
    auto_json json_t *asked =
        ask(channel, DIALER_LEASE,
            "{'host': 'x.a.test', 'credential_name': 'T', 'sandbox_id': 'other'}", NULL);
    assert_string_equal(json_get_string(asked, "sandbox_id"), SANDBOX);
    assert_forbidden(channel, DIALER_LEASE, "{'host': 'x.a.test', 'credential_name': 'OTHER'}");
    assert_forbidden(channel, DIALER_LEASE, "{'host': 'y.a.test', 'credential_name': 'T'}");
    assert_forbidden(channel, DIALER_LEASE, "{'host': 'b.test', 'credential_name': 'T'}");
}

UNIT_TEST(a_gateway_gets_nothing_for_a_host_until_a_person_has_approved)
{
    g_autoptr(GString) policy = g_string_new(policy_with_credential);
    g_string_replace(policy, "'deny'", "'ask'", 1);
    g_autoptr(Channel) channel = play_gateway("gateway", policy->str, NULL);
    const char *lease = "{'host': 'b.test', 'credential_name': 'T'}";
    json_decref(ask(channel, DIALER_ASK,
                    "{'host': 'b.test', 'port': 443, 'action': 'write', 'ticket': 't'}", NULL));
    assert_forbidden(channel, DIALER_DIAL, "{'name': 'b.test', 'port': 443}");
    assert_forbidden(channel, DIALER_LEASE, lease);
    json_decref(ask(channel, DIALER_ASK,
                    "{'host': 'b.test', 'port': 443, 'action': 'read', 'ticket': 't'}", NULL));
    auto_json json_t *leased = ask(channel, DIALER_LEASE, lease, NULL);
    assert_non_null(leased);
    assert_forbidden(channel, DIALER_DIAL, "{'name': 'b.test', 'port': 80}");
}

/* The gateway here answers as a released one does. */
UNIT_TEST(a_released_gateway_gets_no_new_policy_with_secrets)
{
    g_autoptr(Channel) channel = play_gateway("gateway", policy_with_credential, NULL);
    g_auto(NetworkRules) plain = rules_of(ALLOW_ALL, NULL);
    g_auto(NetworkRules) secret = rules_of(policy_with_credential, NULL);
    assert_true(tenant_configure("gateway", SANDBOX, &plain, STDERR_FILENO, NULL));
    assert_false(tenant_configure("gateway", SANDBOX, &secret, STDERR_FILENO, NULL));
}

/* The query lacks its type, so that no resolver would be asked even if it were let through. */
UNIT_TEST(under_deny_a_gateway_cannot_query_an_allowed_name)
{
    g_autoptr(Channel) channel = play_gateway("gateway", policy_with_credential, NULL);
    assert_forbidden(channel, DIALER_QUERY, "{'name': 'data.a.test'}");
}

static void *ask_for_certificate(void *channel)
{
    g_autofree char *params = g_strdup_printf("{'public_key_base64': '%088d'}", 0);
    return ask(channel, DIALER_ISSUE, params, NULL);
}

UNIT_TEST(a_sandbox_occupies_one_connection_to_the_api)
{
    g_autoptr(Channel) greedy = play_gateway("greedy", NULL, NULL);
    g_autoptr(Channel) modest = play_gateway("modest", policy_with_credential, NULL);
    GThread *calls[2 * API_CONNECTIONS];
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
        calls[i] = g_thread_new("call", ask_for_certificate, greedy);
    g_async_queue_pop(stalled);
    auto_json json_t *lease =
        ask(modest, DIALER_LEASE, "{'host': 'x.a.test', 'credential_name': 'T'}", NULL);
    assert_non_null(lease);
    assert_null(g_async_queue_timeout_pop(stalled, MILLISECONDS(50)));
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
        g_async_queue_push(released, "");
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
        json_decref(g_thread_join(calls[i]));
}

static const char *appended_id(size_t index)
{
    return json_get_string(json_array_get(appended, index), "record_id");
}

UNIT_TEST(a_gateway_cannot_pile_up_spools)
{
    g_autoptr(Channel) channel = play_gateway("gateway", NULL, NULL);
    g_autoptr(GError) error = NULL;
    for (int i = 0; i < 10 && !error; i++)
        json_decref(ask(channel, DIALER_OPEN_SPOOL, "{}", &error));
    assert_true(error_is(error, ERROR_QUOTA));
}

UNIT_TEST(a_record_keeps_its_id_until_the_api_has_it)
{
    g_autofree char *sandbox = id_new("sbx_");
    int fd = spool_create(sandbox, NULL);
    static const char text[] = LINE LINE "{\"time\":";
    assert_int_equal(pwrite(fd, text, strlen(text), SPOOL_HEADER_SIZE), strlen(text));
    is_api_failing = true;
    assert_false(spools_ship(sandbox, NULL));
    is_api_failing = false;
    assert_true(spools_ship(sandbox, NULL) && spools_ship(sandbox, NULL));
    assert_int_equal(json_array_size(appended), 4);
    assert_string_equal(appended_id(0), appended_id(2));
    assert_string_not_equal(appended_id(2), appended_id(3));

    assert_int_equal(pwrite(fd, LINE, strlen(LINE), SPOOL_HEADER_SIZE + 2 * strlen(LINE)),
                     strlen(LINE));
    close(fd);
    assert_true(spools_ship(sandbox, NULL));
    assert_int_equal(json_array_size(appended), 5);
    g_auto(GStrv) names = directory_list(".");
    for (char **name = names; *name; name++)
        assert_false(g_str_has_prefix(*name, sandbox));
}

UNIT_TEST(a_confined_gateway_cannot_aim_a_socket)
{
    struct sockaddr_in address;
    auto_fd int listener = listen_on_loopback(SOCK_DGRAM, &address);
    auto_fd int fd = socket(AF_INET, SOCK_DGRAM, 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    pid_t child = fork();
    if (child == 0) {
        struct msghdr message = {&address, sizeof address, &(struct iovec){"x", 1}, 1};
        bool holds = confine_gateway(NULL) && send(fd, "x", 1, 0) == 1 &&
                     connect(fd, (struct sockaddr *)&address, sizeof address) < 0 &&
                     sendto(fd, "x", 1, 0, (struct sockaddr *)&address, sizeof address) < 0 &&
                     sendmsg(fd, &message, 0) < 0 && socket(AF_INET, SOCK_STREAM, 0) < 0;
        _exit(!holds);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

int main(void)
{
    g_autofree char *folder = g_dir_make_tmp("space-spool-XXXXXX", NULL);
    if (chdir(folder) < 0)
        return 1;
    /* It forks, so it comes before any thread that could be holding a lock. */
    const struct CMUnitTest forking[] = {cmocka_unit_test(a_confined_gateway_cannot_aim_a_socket)};
    int failures = cmocka_run_group_tests(forking, NULL, NULL);

    appended = json_array();
    stalled = g_async_queue_new();
    released = g_async_queue_new();
    for (int i = 0, ends[2]; i < API_CONNECTIONS; i++) {
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
            return 1;
        api_link_add(ends[0]);
        thread_start("api", play_api, stream_new(ends[1]), NULL);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_dialer_checks_each_dial_again),
        cmocka_unit_test(a_gateway_leases_only_what_its_policy_names),
        cmocka_unit_test(a_gateway_gets_nothing_for_a_host_until_a_person_has_approved),
        cmocka_unit_test(a_released_gateway_gets_no_new_policy_with_secrets),
        cmocka_unit_test(under_deny_a_gateway_cannot_query_an_allowed_name),
        cmocka_unit_test(a_sandbox_occupies_one_connection_to_the_api),
        cmocka_unit_test(a_gateway_cannot_pile_up_spools),
        cmocka_unit_test(a_record_keeps_its_id_until_the_api_has_it),
    };
    failures += cmocka_run_group_tests(tests, NULL, NULL);
    tree_remove(folder, NULL);
    return failures;
}
