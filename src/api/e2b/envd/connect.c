#include "api/e2b/envd/connect.h"

#include "base/base64.h"
#include "base/log.h"

#include <string.h>
#include <sys/socket.h>

#define STREAM_TYPE "application/connect+json"
#define ENVELOPE_SIZE 5
#define FLAG_END 2
#define KEEP_ALIVE_SECONDS 50
#define TIMEOUT_MS_MAX 9999999999

typedef struct {
    const char *code;
    int status;
} Form;

/* What the agent does not find comes with an errno. */
bool connect_error_is_absence(const GError *error)
{
    return g_strcmp0(error_detail(error, "reason"), "sandbox_not_running") == 0 ||
           (error_is(error, ERROR_NOT_FOUND) && !error_details(error));
}

static Form form_of(const GError *error)
{
    static const Form forms[] = {
        [ERROR_INTERNAL] = {"internal", 500},
        [ERROR_INVALID] = {"invalid_argument", 400},
        [ERROR_SHAPE] = {"invalid_argument", 400},
        [ERROR_TOO_LARGE] = {"invalid_argument", 400},
        [ERROR_UNAUTHORIZED] = {"unauthenticated", 401},
        [ERROR_FORBIDDEN] = {"permission_denied", 403},
        [ERROR_NOT_FOUND] = {"not_found", 404},
        [ERROR_CONFLICT] = {"failed_precondition", 400},
        [ERROR_IDEMPOTENCY_CONFLICT] = {"failed_precondition", 400},
        [ERROR_PRECONDITION] = {"failed_precondition", 400},
        [ERROR_QUOTA] = {"resource_exhausted", 429},
        [ERROR_RATE_LIMITED] = {"resource_exhausted", 429},
        [ERROR_CAPACITY] = {"resource_exhausted", 429},
        [ERROR_UNAVAILABLE] = {"unavailable", 503},
        [ERROR_TIMEOUT] = {"deadline_exceeded", 504},
        [ERROR_CLOSED] = {"unavailable", 503},
        [ERROR_PROTOCOL] = {"internal", 500},
    };
    if (g_strcmp0(error_detail(error, "errno"), "EEXIST") == 0)
        return (Form){"already_exists", 409};
    bool is_unknown_user = g_strcmp0(error_detail(error, "errno"), "EUSERS") == 0;
    return forms[is_unknown_user ? ERROR_UNAUTHORIZED : error_code(error)];
}

static json_t *error_to_connect(const GError *error)
{
    if (error_is(error, ERROR_INTERNAL))
        log_error("envd: %s", error->message);
    return json_pack("{s:s, s:o}", "code", form_of(error).code, "message",
                     json_text(error->message));
}

static void connect_call_done(ConnectCall *call)
{
    g_free(call->user);
    json_decref(call->request);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ConnectCall, connect_call_done)

static bool read_user(ConnectCall *call, GError **error)
{
    static const char scheme[] = "Basic ";
    const char *value = http_header_get(call->http->request, "Authorization");
    if (!value || g_ascii_strncasecmp(value, scheme, strlen(scheme)) != 0)
        return true;
    g_autoptr(GBytes) decoded = base64_decode(value + strlen(scheme), error);
    if (!decoded)
        return fail_prefix(error, "Authorization");
    call->user = g_strndup(g_bytes_get_data(decoded, NULL), g_bytes_get_size(decoded));
    if (call->user)
        call->user[strcspn(call->user, ":")] = '\0';
    return true;
}

static bool read_number(const ConnectCall *call, const char *header, int64_t *ret, GError **error)
{
    const char *text = http_header_get(call->http->request, header);
    return !text || g_ascii_string_to_signed(text, 10, 0, TIMEOUT_MS_MAX, ret, NULL) ||
           fail(error, ERROR_INVALID, "%s must be a number of at most ten digits", header);
}

static bool read_headers(ConnectCall *call, const char *type, GError **error)
{
    const char *given = http_header_get(call->http->request, "Content-Type");
    if (!given || g_ascii_strncasecmp(given, type, strlen(type)) != 0)
        return fail(error, ERROR_INVALID, "the Content-Type must be %s", type);
    int64_t timeout_ms = 0;
    int64_t period_seconds = KEEP_ALIVE_SECONDS;
    if (!read_number(call, "Connect-Timeout-Ms", &timeout_ms, error) ||
        !read_number(call, "Keepalive-Ping-Interval", &period_seconds, error))
        return false;
    call->timeout = MILLISECONDS(timeout_ms);
    call->deadline = timeout_ms ? deadline_in(call->timeout) : DEADLINE_NEVER;
    call->keep_alive_period = SECONDS(MAX(period_seconds, 1));
    return read_user(call, error);
}

static bool parse_request(ConnectCall *call, const void *text, size_t size, GError **error)
{
    call->request = json_parse_untrusted(text, size, error);
    return call->request && (json_is_object(call->request) ||
                             fail(error, ERROR_INVALID, "a message must be a JSON object"));
}

/* Appends up to `size` bytes, and takes memory only as they come. */
static bool gather(const ConnectCall *call, GString *bytes, size_t size, GError **error)
{
    char piece[16384];
    for (ssize_t count = 1; count > 0 && bytes->len < size;) {
        count = http_read(call->http, piece, MIN(sizeof piece, size - bytes->len), error);
        if (count < 0)
            return false;
        g_string_append_len(bytes, piece, count);
    }
    return true;
}

bool connect_receive(ConnectCall *call, GError **error)
{
    g_clear_pointer(&call->request, json_decref);
    g_autoptr(GString) bytes = g_string_new(NULL);
    if (!gather(call, bytes, ENVELOPE_SIZE, error))
        return false;
    if (bytes->len == 0)
        return true;
    uint32_t size = 0;
    memcpy(&size, bytes->str + 1, bytes->len - 1);
    size = GUINT32_FROM_BE(size);
    if (bytes->str[0] != 0 || size > CONNECT_MESSAGE_MAX)
        return fail(error, ERROR_INVALID, "a message must be uncompressed, and at most %zu bytes",
                    CONNECT_MESSAGE_MAX);
    return gather(call, bytes, ENVELOPE_SIZE + size, error) &&
           (bytes->len == ENVELOPE_SIZE + size ||
            fail(error, ERROR_INVALID, "a message is cut short")) &&
           parse_request(call, bytes->str + ENVELOPE_SIZE, size, error);
}

static bool send_envelope(ConnectCall *call, char flags, json_t *message, GError **error)
{
    g_autofree char *text = json_format(message);
    json_decref(message);
    uint32_t size = GUINT32_TO_BE((uint32_t)strlen(text));
    g_autoptr(GString) bytes = g_string_new_len(&flags, 1);
    g_string_append_len(bytes, (const char *)&size, sizeof size);
    g_string_append(bytes, text);
    return (call->http->has_responded ||
            http_respond_start(call->http, 200, STREAM_TYPE, HTTP_SIZE_CHUNKED, error)) &&
           http_write(call->http, bytes->str, bytes->len, error);
}

bool connect_send(ConnectCall *call, json_t *message, GError **error)
{
    return send_envelope(call, 0, message, error);
}

AgentWait connect_wait(const ConnectCall *call)
{
    return (AgentWait){MIN(call->deadline, deadline_in(call->keep_alive_period)),
                       {{stream_fd(call->http->stream), POLLRDHUP}}};
}

bool connect_check(const ConnectCall *call, GError **error)
{
    if (http_client_is_gone(call->http))
        return fail(error, ERROR_CLOSED, "the client has gone");
    return deadline_poll_ms(call->deadline) != 0 ||
           fail(error, ERROR_TIMEOUT, "the call's deadline has passed");
}

static bool run_unary(ConnectCall *call, const ConnectMethod *method, GError **error)
{
    g_autoptr(GBytes) body = read_headers(call, "application/json", error)
                                 ? http_read_all(call->http, CONNECT_MESSAGE_MAX, error)
                                 : NULL;
    if (!body || !parse_request(call, g_bytes_get_data(body, NULL), g_bytes_get_size(body), error))
        return false;
    auto_json json_t *reply = method->unary(call, error);
    if (reply)
        http_respond_json(call->http, 200, reply);
    return reply != NULL;
}

static bool run_stream(ConnectCall *call, const ConnectMethod *method, GError **error)
{
    call->http->is_patient = true;
    if (!read_headers(call, STREAM_TYPE, error) || !connect_receive(call, error) ||
        !(call->request || fail(error, ERROR_INVALID, "the request has no message")) ||
        !method->stream(call, error))
        return false;
    if (send_envelope(call, FLAG_END, json_object(), NULL))
        http_respond_end(call->http, NULL);
    return true;
}

/* The Python SDK takes a stream for dropped, and looks why or attaches again, only if it is reset.
 * With this set, the kernel resets it even when this process dies. */
static void reset_on_close(const HttpExchange *exchange, bool resets)
{
    setsockopt(stream_fd(exchange->stream), SOL_SOCKET, SO_LINGER, &(struct linger){resets},
               sizeof(struct linger));
}

bool connect_serve(HttpExchange *exchange, const ConnectMethod *method, const E2bSandbox *sandbox,
                   GError **error)
{
    g_auto(ConnectCall) call = {exchange, sandbox, sandbox->core->id};
    g_autoptr(GError) failure = NULL;
    if (!method->unary)
        reset_on_close(exchange, true);
    bool is_ok =
        method->unary ? run_unary(&call, method, &failure) : run_stream(&call, method, &failure);
    if (!method->unary)
        reset_on_close(exchange,
                       !is_ok && connect_error_is_absence(failure) && exchange->has_responded);
    if (is_ok)
        return true;
    /* A stream that has begun is then cut, upon which the SDKs ask /health. */
    if (connect_error_is_absence(failure)) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    auto_json json_t *report = error_to_connect(failure);
    if (method->unary)
        http_respond_json(exchange, form_of(failure).status, report);
    else if (send_envelope(&call, FLAG_END, json_pack("{s:O}", "error", report), NULL))
        http_respond_end(exchange, NULL);
    return true;
}
