/* What processes tell each other: RPC calls and replies, errors, a gateway's audit records, and
 * E2B's Connect messages. */
#include "fuzz.h"

#include "api/e2b/envd/connect.h"
#include "api/e2b/envd/envd.h"
#include "base/public_error.h"
#include "gateway/dialer/record.h"
#include "rpc/rpc.h"

#define CALL_MAX_SIZE 4096

static json_t *echo(RpcCall *call, GError **error)
{
    return call->params && rpc_emit(call, json_incref(call->params), error)
               ? json_incref(call->params)
               : NULL;
}

static void log_answers(FuzzInput calls, GString *log)
{
    static const RpcMethod methods[] = {{"echo", echo}, {0}};
    g_autoptr(Stream) stream = fuzz_stream(calls, log);
    while (rpc_serve_call(stream, (const RpcMethod *const[]){methods, NULL}, NULL,
                          (RpcLimit){CALL_MAX_SIZE, DEADLINE_NEVER}))
        continue;
}

static void fuzz_raw_calls(FuzzInput input)
{
    fuzz_compare_splits(input, log_answers);
}

/* Puts its length before each part, which a fuzzer would seldom get right. */
static GString *frame_parts(FuzzInput input)
{
    GString *messages = g_string_new(NULL);
    while (input.size > 0) {
        g_autofree char *text = fuzz_take_text(&input);
        uint32_t length = GUINT32_TO_LE((uint32_t)strlen(text));
        g_string_append(g_string_append_len(messages, (const char *)&length, sizeof length), text);
    }
    return messages;
}

static json_t *call(FuzzInput answers, json_t *params, GError **error)
{
    g_autoptr(Stream) stream = fuzz_stream(answers, NULL);
    return rpc_call(stream, &(RpcRequest){"echo", params, DEADLINE_NEVER, .is_relayed = true},
                    error);
}

/* A caller gets its parameters back, or an error of the server's. */
static void fuzz_call(FuzzInput input)
{
    g_autoptr(GString) calls = frame_parts(input);
    g_autoptr(GString) answers = g_string_new(NULL);
    log_answers(fuzz_input_of(calls, input.piece), answers);
    auto_json json_t *first = fuzz_take_json(&input);
    json_t *params = json_object_get(first, "params");
    if (answers->len == 0 || !first)
        return;
    g_autoptr(GError) error = NULL;
    auto_json json_t *result = call(fuzz_input_of(answers, input.piece), params, &error);
    g_assert_false(rpc_error_is_broken(error));
    if (fuzz_outcome(result, &error))
        fuzz_assert_same_json(params, result);
}

/* An error stays the same when it is passed on. */
static void fuzz_answers(FuzzInput input)
{
    g_autoptr(GString) answers = frame_parts(input);
    g_autoptr(GError) error = NULL;
    auto_json json_t *result = call(fuzz_input_of(answers, input.piece), NULL, &error);
    g_assert_true(!result != !error);
    if (result)
        return;
    auto_json json_t *sent = error_to_json(error);
    g_autoptr(GError) received = NULL;
    error_set_from_json(&received, sent);
    auto_json json_t *sent_again = error_to_json(received);
    fuzz_assert_same_json(sent, sent_again);
}

/* A gateway cannot speak for another sandbox, and cannot keep a record from being stored. */
static void fuzz_audit_record(FuzzInput input)
{
    auto_json json_t *record = record_from_line(input.data, input.size, "record", "sandbox");
    g_assert_cmpstr(json_get_string(record, "record_id"), ==, "record");
    g_assert_cmpstr(json_get_string(record, "sandbox_id"), ==, "sandbox");
    g_assert_true(json_get_int(record, "time") > 0 && json_get_int(record, "count") > 0);
    g_assert_true(json_get_string(record, "kind") && json_get_string(record, "reason"));
    g_autofree char *text = json_format(record);
    auto_json json_t *again = json_parse(text, strlen(text), NULL);
    fuzz_assert_same_json(record, again);
}

static json_t *echo_unary(ConnectCall *call, G_GNUC_UNUSED GError **error)
{
    return json_incref(call->request);
}

static bool echo_stream(ConnectCall *call, GError **error)
{
    while (call->request)
        if (!connect_send(call, json_incref(call->request), error) || !connect_receive(call, error))
            return false;
    return true;
}

static void serve_connect(HttpExchange *exchange, G_GNUC_UNUSED void *data)
{
    bool is_unary = g_str_equal(exchange->request->target, "/unary");
    ConnectMethod method = {"", is_unary ? echo_unary : NULL, is_unary ? NULL : echo_stream};
    E2bSandbox sandbox = {.core = &(Sandbox){.id = "sandbox"}};
    g_assert_true(connect_serve(exchange, &method, &sandbox, NULL));
    g_assert_true(exchange->has_responded);
}

static void fuzz_connect(FuzzInput input)
{
    g_autoptr(Stream) stream = fuzz_stream(input, NULL);
    http_serve_stream(&(HttpServer){.handle = serve_connect}, stream);
}

const FuzzMode fuzz_modes[] = {
    {'s', fuzz_raw_calls},    {'c', fuzz_call},    {'r', fuzz_answers},
    {'a', fuzz_audit_record}, {'e', fuzz_connect}, {0},
};
