#include "client/client.h"

#include "base/id.h"
#include "client/endpoint.h"
#include "client/transport.h"
#include "http/head.h"

#include <signal.h>

#define RESTART_PATIENCE SECONDS(30)
#define RETRY_PAUSE MILLISECONDS(200)

struct Client {
    Transport transport;
};

Client *client_new(GError **error)
{
    g_autofree char *url = NULL;
    g_autofree char *token = NULL;
    return endpoint_find(&url, &token, error) ? client_new_for(url, token, error) : NULL;
}

Client *client_new_for(const char *url, const char *token, GError **error)
{
    if (!http_is_header_value(token)) {
        error_set(error, ERROR_INVALID, "the API key holds a control character");
        return NULL;
    }
    (void)signal(SIGPIPE, SIG_IGN);
    return client_copy(&(Client){{(char *)url, (char *)token}});
}

bool client_check(Client *client, GError **error)
{
    auto_json json_t *page = client_call(client, "GET", "/v1/sandboxes?limit=1", NULL, error);
    return page &&
           (json_is_array(json_object_get(page, "data")) ||
            fail(error, ERROR_PROTOCOL, "%s does not answer as space does", client_url(client)));
}

Client *client_copy(const Client *client)
{
    Client *copy = g_new(Client, 1);
    *copy = (Client){{g_strdup(client->transport.url), g_strdup(client->transport.token)}};
    return copy;
}

void client_free(Client *client)
{
    if (!client)
        return;
    stream_free(client->transport.kept);
    g_free(client->transport.url);
    g_free(client->transport.token);
    g_free(client);
}

const char *client_url(const Client *client)
{
    return client->transport.url;
}

const char *client_key(const Client *client)
{
    return client->transport.token;
}

bool client_has_reached_server(const Client *client)
{
    return client->transport.has_reached_server;
}

char *client_path(const char *format, ...)
{
    GString *path = g_string_new(NULL);
    va_list arguments;
    va_start(arguments, format);
    for (const char *mark; (mark = strstr(format, "%s")); format = mark + 2) {
        g_string_append_len(path, format, mark - format);
        g_string_append_uri_escaped(path, va_arg(arguments, const char *), NULL, false);
    }
    va_end(arguments);
    return g_string_free(g_string_append(path, format), false);
}

static ErrorCode code_of_status(long status)
{
    static const struct {
        long status;
        ErrorCode code;
    } codes[] = {
        {401, ERROR_UNAUTHORIZED}, {403, ERROR_FORBIDDEN},    {404, ERROR_NOT_FOUND},
        {409, ERROR_CONFLICT},     {412, ERROR_PRECONDITION}, {413, ERROR_TOO_LARGE},
        {429, ERROR_QUOTA},        {502, ERROR_UNAVAILABLE},  {503, ERROR_UNAVAILABLE},
        {504, ERROR_UNAVAILABLE},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++)
        if (codes[i].status == status)
            return codes[i].code;
    return status / 100 == 4 ? ERROR_INVALID : ERROR_INTERNAL;
}

bool client_fail_response(long status, const char *body, size_t size, GError **error)
{
    auto_json json_t *document = json_parse(body, size, NULL);
    json_t *nested = json_object_get(document, "error");
    json_t *problem = nested ? nested : document;
    const char *message = json_get_string(problem, "message");
    if (!message)
        return fail(error, code_of_status(status), "the server answered with status %ld: %.*s",
                    status, (int)MIN(strcspn(body, "\r\n"), 200), body);
    const char *code = json_get_string(problem, "code");
    if (g_strcmp0(code, "capacity_unavailable") == 0)
        error_set(error, ERROR_CAPACITY, "%s", message);
    else if (g_strcmp0(code, "rate_limited") == 0)
        error_set(error, ERROR_RATE_LIMITED, "%s", message);
    else if (status == 409 && json_get_bool(problem, "retryable"))
        error_set(error, ERROR_UNAVAILABLE, "%s", message);
    else
        error_set(error, code_of_status(status), "%s", message);
    size_t index = 0;
    json_t *detail = NULL;
    json_array_foreach (json_object_get(problem, "details"), index, detail)
        if (json_get_string(detail, "key") && json_get_string(detail, "value"))
            error_add_detail(error, json_get_string(detail, "key"),
                             json_get_string(detail, "value"));
    return false;
}

bool client_error_is_passing(const GError *error)
{
    return error_is(error, ERROR_UNAVAILABLE) || error_is(error, ERROR_CLOSED) ||
           error_is(error, ERROR_RATE_LIMITED);
}

static json_t *send_once(Client *client, const ClientRequest *request, GError **error)
{
    g_autoptr(GString) body = g_string_new(NULL);
    g_autoptr(HttpHead) head = transport_exchange(&client->transport, request, body, error);
    if (!head)
        return NULL;
    if (head->status >= 300) {
        client_fail_response(head->status, body->str, body->len, error);
        return NULL;
    }
    json_t *answer = body->len ? json_parse(body->str, body->len, NULL) : json_null();
    if (!answer)
        error_set(error, ERROR_PROTOCOL, "%s does not answer as space does", client->transport.url);
    else if (request->ret_etag)
        *request->ret_etag = g_strdup(http_header_get(head, "ETag"));
    return answer;
}

json_t *client_send(Client *client, const ClientRequest *request, GError **error)
{
    g_autofree char *key = random_hex(16);
    ClientRequest keyed = *request;
    keyed.key = request->key ? request->key : key;
    for (Deadline deadline = DEADLINE_NEVER;; g_usleep(RETRY_PAUSE)) {
        g_autoptr(GError) cause = NULL;
        json_t *answer = send_once(client, &keyed, &cause);
        if (answer)
            return answer;
        deadline = MIN(deadline, deadline_in(RESTART_PATIENCE));
        if (request->upload || request->download || !client->transport.has_reached_server ||
            !client_error_is_passing(cause) || deadline_poll_ms(deadline) == 0) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return NULL;
        }
    }
}

json_t *client_call(Client *client, const char *method, const char *path, const json_t *body,
                    GError **error)
{
    return client_send(client, &(ClientRequest){method, path, body}, error);
}

bool client_do(Client *client, const char *method, const char *path, const json_t *body,
               GError **error)
{
    auto_json json_t *answer = client_call(client, method, path, body, error);
    return answer != NULL;
}

static bool on_bytes(const char *bytes, size_t size, void *parser, GError **error)
{
    return sse_parser_feed(parser, bytes, size, error);
}

bool client_read_events(Client *client, ClientRequest request, SseHandler handle, void *data,
                        GError **error)
{
    g_autoptr(SseParser) parser = sse_parser_new(handle, data);
    const char *headers[] = {"Accept: text/event-stream", request.headers ? *request.headers : NULL,
                             NULL};
    request.headers = headers;
    request.download = on_bytes;
    request.data = parser;
    auto_json json_t *answer = client_send(client, &request, error);
    return answer != NULL;
}

json_t *client_get_sandbox(Client *client, const char *id, GError **error)
{
    g_autofree char *path = client_path("/v1/sandboxes/%s", id);
    return client_call(client, "GET", path, NULL, error);
}

json_t *client_list(Client *client, const char *path, GError **error)
{
    auto_json json_t *items = json_array();
    g_autofree char *cursor = NULL;
    do {
        g_autofree char *page_path =
            g_strconcat(path, strchr(path, '?') ? "&" : "?", "limit=1000", cursor, NULL);
        auto_json json_t *page = client_call(client, "GET", page_path, NULL, error);
        if (!page)
            return NULL;
        json_array_extend(items, json_object_get(page, "data"));
        const char *next = json_get_string(page, "next_cursor");
        g_free(cursor);
        cursor = next ? client_path("&cursor=%s", next) : NULL;
    } while (cursor);
    return g_steal_pointer(&items);
}
