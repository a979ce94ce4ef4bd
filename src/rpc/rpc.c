#include "rpc/rpc.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/thread.h"

#include <string.h>

#define MESSAGE_TIMEOUT SECONDS(30)

/* Takes `message`. */
static bool send_message(Stream *connection, json_t *message, GError **error)
{
    g_autofree char *text = json_format(message);
    json_decref(message);
    if (!text)
        return fail(error, ERROR_INTERNAL, "the message cannot be written as JSON");
    size_t size = strlen(text);
    if (size > RPC_MESSAGE_MAX)
        return fail(error, ERROR_TOO_LARGE, "the message is over %zu bytes", RPC_MESSAGE_MAX);
    uint32_t length = GUINT32_TO_LE((uint32_t)size);
    g_autoptr(GString) frame = g_string_new_len((const char *)&length, sizeof length);
    g_string_append(frame, text);
    return stream_write(connection, frame->str, frame->len, deadline_in(MESSAGE_TIMEOUT), error);
}

static json_t *receive_message(Stream *connection, RpcLimit limit, GError **error)
{
    uint32_t length = 0;
    if (!stream_read_exact(connection, &length, sizeof length, limit.deadline, error))
        return NULL;
    size_t size = GUINT32_FROM_LE(length);
    if (size > limit.size) {
        error_set(error, ERROR_PROTOCOL, "the message is over %zu bytes", limit.size);
        return NULL;
    }
    g_autofree char *text = g_malloc(size);
    return stream_read_exact(connection, text, size, deadline_in(MESSAGE_TIMEOUT), error)
               ? json_parse(text, size, error)
               : NULL;
}

static json_t *report_broken(const RpcRequest *request, const GError *cause, GError **error)
{
    error_set(error, error_is(cause, ERROR_TIMEOUT) ? ERROR_TIMEOUT : ERROR_UNAVAILABLE, "%s: %s",
              request->method, cause->message);
    error_add_detail(error, "reason", "rpc_broken");
    return NULL;
}

bool rpc_error_is_broken(const GError *error)
{
    return error && g_strcmp0(error_detail(error, "reason"), "rpc_broken") == 0;
}

/* Returns the message that ends the call. */
static json_t *exchange(Stream *connection, const RpcRequest *request, GError **error)
{
    json_t *call = json_pack("{s:s, s:O*}", "method", request->method, "params", request->params);
    if (!send_message(connection, call, error))
        return NULL;
    for (;;) {
        auto_json json_t *message =
            receive_message(connection, (RpcLimit){RPC_MESSAGE_MAX, request->deadline}, error);
        json_t *event = json_object_get(message, "event");
        if (!event)
            return g_steal_pointer(&message);
        if (request->on_event && !request->on_event(event, request->event_data)) {
            error_set(error, ERROR_CLOSED, "the caller gave up");
            return NULL;
        }
    }
}

json_t *rpc_call(Stream *connection, const RpcRequest *request, GError **error)
{
    g_autoptr(GError) cause = NULL;
    auto_fd int fd = -1;
    auto_json json_t *reply = exchange(connection, request, &cause);
    if (json_get_bool(reply, "has_fd") && request->is_relayed)
        stream_read_exact(connection, &(char){0}, 1, deadline_in(MESSAGE_TIMEOUT), &cause);
    else if (json_get_bool(reply, "has_fd"))
        fd = socket_receive_fd(stream_fd(connection), deadline_in(MESSAGE_TIMEOUT), &cause);
    if (cause)
        return report_broken(request, cause, error);
    json_t *result = json_object_get(reply, "result");
    if (!result)
        error_set_from_json(error, json_object_get(reply, "error"));
    else if (request->ret_fd)
        *request->ret_fd = g_steal_fd(&fd);
    return json_incref(result);
}

json_t *rpc_call_unix(const char *path, const RpcRequest *request, GError **error)
{
    g_autoptr(GError) cause = NULL;
    int fd = socket_connect_unix(path, &cause);
    if (fd < 0)
        return report_broken(request, cause, error);
    g_autoptr(Stream) connection = stream_new(fd);
    return rpc_call(connection, request, error);
}

bool rpc_emit(RpcCall *call, json_t *event, GError **error)
{
    return send_message(call->connection, json_pack("{s:o}", "event", event), error);
}

static json_t *dispatch(const RpcMethod *const *tables, const char *name, RpcCall *call,
                        GError **error)
{
    for (; name && *tables; tables++)
        for (const RpcMethod *method = *tables; method->name; method++)
            if (g_str_equal(method->name, name))
                return method->handle(call, error);
    error_set(error, ERROR_INVALID, "unknown method `%.64s`", name ? name : "");
    return NULL;
}

bool rpc_serve_call(Stream *connection, const RpcMethod *const *tables, void *context,
                    RpcLimit limit)
{
    auto_json json_t *request = receive_message(connection, limit, NULL);
    if (!request)
        return false;
    g_autoptr(GError) error = NULL;
    RpcCall call = {context, json_object_get(request, "params"), connection, -1};
    json_t *result = dispatch(tables, json_get_string(request, "method"), &call, &error);
    auto_fd int fd = call.result_fd;
    if (!result) {
        if (!error)
            error_set(&error, ERROR_INTERNAL, "the result cannot be written as JSON");
        return send_message(connection, json_pack("{s:o}", "error", error_to_json(error)), NULL);
    }
    return send_message(connection, json_pack("{s:o, s:b}", "result", result, "has_fd", fd >= 0),
                        NULL) &&
           (fd < 0 ||
            socket_send_fd(stream_fd(connection), fd, deadline_in(MESSAGE_TIMEOUT), NULL));
}

void rpc_serve_connection(Stream *connection, const RpcMethod *const *tables, void *context)
{
    while (rpc_serve_call(connection, tables, context, (RpcLimit){RPC_MESSAGE_MAX, DEADLINE_NEVER}))
        ;
}

typedef struct {
    int fd;
    const RpcMethod *const *tables;
    void *context;
} Accepted;

static void *serve_accepted(void *data)
{
    g_autofree Accepted *accepted = data;
    g_autoptr(Stream) connection = stream_new(accepted->fd);
    rpc_serve_connection(connection, accepted->tables, accepted->context);
    return NULL;
}

void rpc_serve(int listener, const RpcMethod *const *tables, void *context)
{
    for (int fd; (fd = socket_accept(listener)) >= 0;) {
        Accepted *accepted = g_memdup2(&(Accepted){fd, tables, context}, sizeof *accepted);
        g_autoptr(GError) error = NULL;
        if (!thread_start("rpc", serve_accepted, accepted, &error)) {
            log_warning("dropped a call: %s", error->message);
            close(fd);
            g_free(accepted);
        }
    }
}
