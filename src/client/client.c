#include "client/client.h"

#include "base/id.h"
#include "client/endpoint.h"

#include <curl/curl.h>
#include <signal.h>

#define MAX_RESPONSE_SIZE (64 << 20)
#define CONNECT_TIMEOUT_SECONDS 10L
#define RESTART_PATIENCE SECONDS(30)
#define RETRY_PAUSE MILLISECONDS(200)

struct Client {
    CURL *curl;
    char *url, *token;
    bool has_reached_server;
};

typedef struct {
    CURL *curl;
    const ClientRequest *request;
    GString *body;
    GError *failure; /* of a callback */
} Transfer;

Client *client_new(GError **error)
{
    g_autofree char *url = NULL;
    g_autofree char *token = NULL;
    if (!endpoint_find(&url, &token, error))
        return NULL;
    (void)signal(SIGPIPE, SIG_IGN);
    return client_copy(&(Client){.url = url, .token = token});
}

Client *client_copy(const Client *client)
{
    Client *copy = g_new(Client, 1);
    *copy = (Client){curl_easy_init(), g_strdup(client->url), g_strdup(client->token)};
    return copy;
}

void client_free(Client *client)
{
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    g_free(client->url);
    g_free(client->token);
    g_free(client);
}

const char *client_url(const Client *client)
{
    return client->url;
}

const char *client_key(const Client *client)
{
    return client->token;
}

bool client_has_reached_server(const Client *client)
{
    return client->has_reached_server;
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

static long status_of(CURL *curl)
{
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_download(char *bytes, G_GNUC_UNUSED size_t one, size_t size, void *data)
{
    Transfer *transfer = data;
    const ClientRequest *request = transfer->request;
    if (request->download && status_of(transfer->curl) / 100 == 2)
        return size == 0 || request->download(bytes, size, request->data, &transfer->failure) ? size
                                                                                              : 0;
    g_string_append_len(transfer->body, bytes, (gssize)size);
    if (transfer->body->len <= MAX_RESPONSE_SIZE)
        return size;
    error_set(&transfer->failure, ERROR_TOO_LARGE, "the server's answer is too large");
    return 0;
}

static size_t on_upload(char *buffer, size_t item_size, size_t count, void *data)
{
    Transfer *transfer = data;
    const ClientRequest *request = transfer->request;
    ssize_t size = request->upload(buffer, item_size * count, request->data, &transfer->failure);
    return size < 0 ? CURL_READFUNC_ABORT : (size_t)size;
}

static struct curl_slist *make_headers(const Client *client, const ClientRequest *request)
{
    g_autofree char *authorization = g_strconcat(
        "Authorization: Bearer ", request->token ? request->token : client->token, NULL);
    g_autofree char *key = g_strconcat("Idempotency-Key: ", request->key, NULL);
    struct curl_slist *headers = curl_slist_append(NULL, authorization);
    if (!g_str_equal(request->method, "GET"))
        headers = curl_slist_append(headers, key);
    if (request->body)
        headers = curl_slist_append(headers, "Content-Type: application/json");
    for (const char *const *header = request->headers; header && *header; header++)
        headers = curl_slist_append(headers, *header);
    return headers;
}

static void set_connection_options(CURL *curl)
{
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "space/" SPACE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, 15L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, 5L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L << 10);
    curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, 256L << 10);
    /* WebSockets take no proxy either, and a proxy for the web should not see the API key. */
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
}

static void set_trust(CURL *curl, const char *url)
{
    g_autofree char *pinned = endpoint_pinned_certificate(url);
    const char *trusted = pinned ? pinned : g_getenv("SSL_CERT_FILE");
    if (trusted)
        curl_easy_setopt(curl, CURLOPT_CAINFO, trusted);
    if (pinned) {
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
        curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
    }
}

static CURLcode perform(Client *client, Transfer *transfer, char *ret_reason)
{
    const ClientRequest *request = transfer->request;
    g_autofree char *url = g_strconcat(client->url, request->path, NULL);
    g_autofree char *body = request->body ? json_format(request->body) : NULL;
    struct curl_slist *headers = make_headers(client, request);
    CURL *curl = client->curl;
    curl_easy_reset(curl);
    set_connection_options(curl);
    set_trust(curl, client->url);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, ret_reason);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_download);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_upload);
    curl_easy_setopt(curl, CURLOPT_READDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_UPLOAD, (long)(request->upload != NULL));
    if (body)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_slist_free_all(headers);
    return result;
}

static bool fail_transport(const Client *client, CURLcode result, const char *reason,
                           GError **error)
{
    reason = *reason ? reason : curl_easy_strerror(result);
    switch (result) {
    case CURLE_COULDNT_CONNECT:
        return fail(error, ERROR_UNAVAILABLE,
                    "nothing answers at %s: is the daemon (`space serve`) running?", client->url);
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_OPERATION_TIMEDOUT:
        return fail(error, ERROR_UNAVAILABLE, "cannot reach %s: %s", client->url, reason);
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
        return fail(error, ERROR_CLOSED, "lost the connection to %s: %s", client->url, reason);
    default:
        return fail(error, ERROR_PROTOCOL, "cannot talk to %s: %s", client->url, reason);
    }
}

static char *etag_of(CURL *curl)
{
    struct curl_header *header = NULL;
    return curl_easy_header(curl, "ETag", 0, CURLH_HEADER, -1, &header) == CURLHE_OK
               ? g_strdup(header->value)
               : NULL;
}

static json_t *send_once(Client *client, const ClientRequest *request, GError **error)
{
    g_autoptr(GString) body = g_string_new(NULL);
    Transfer transfer = {client->curl, request, body};
    char reason[CURL_ERROR_SIZE] = "";
    CURLcode result = perform(client, &transfer, reason);
    long status = status_of(client->curl);
    client->has_reached_server |= status != 0 || result == CURLE_GOT_NOTHING;
    if (transfer.failure) {
        g_propagate_error(error, transfer.failure);
    } else if (status >= 300) {
        client_fail_response(status, body->str, body->len, error);
    } else if (result != CURLE_OK) {
        fail_transport(client, result, reason, error);
    } else {
        json_t *answer = body->len ? json_parse(body->str, body->len, NULL) : json_null();
        if (!answer)
            error_set(error, ERROR_PROTOCOL, "%s does not answer as space does", client->url);
        else if (request->ret_etag)
            *request->ret_etag = etag_of(client->curl);
        return answer;
    }
    return NULL;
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
        if (request->upload || request->download || !client->has_reached_server ||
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
