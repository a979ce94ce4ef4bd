/* HTTP heads and bodies, as the server, the client and the proxy read them; gzip; SSE; ranges. */
#include "fuzz.h"

#include "gateway/secret/echo.h"
#include "http/inflate.h"
#include "http/proxy.h"
#include "http/sse.h"

/* Whatever is accepted can be passed on, and then means the same. */
static void log_head(const HttpHead *head, GString *log)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) text = g_string_new(NULL);
    http_head_format(head, text, &error);
    g_assert_no_error(error);
    g_string_append(log, text->str);
    if (head->method && head->is_http_1_0 && !http_header_get(head, "Host"))
        return;
    g_autoptr(HttpHead) again = head->method ? http_request_parse(text->str, text->len, &error)
                                             : http_response_parse(text->str, text->len, &error);
    g_assert_no_error(error);
    g_autoptr(GString) text_again = g_string_new(NULL);
    g_assert_true(http_head_format(again, text_again, NULL));
    g_assert_cmpstr(text->str, ==, text_again->str);
}

static ssize_t read_body(void *buffer, size_t size, void *body, GError **error)
{
    return http_body_read(body, buffer, size, DEADLINE_NEVER, error);
}

/* Up to the first that fails. */
static void log_responses(FuzzInput input, GString *log)
{
    g_autoptr(Stream) stream = fuzz_stream(input, NULL);
    for (;;) {
        g_autoptr(GError) error = NULL;
        g_autoptr(HttpHead) response = http_response_read(stream, DEADLINE_NEVER, &error);
        if (!fuzz_outcome(response, &error))
            return;
        log_head(response, log);
        HttpBody body = http_body_of_response(stream, response, "GET");
        if (!fuzz_drain(read_body, &body, log))
            return;
    }
}

static void log_request(HttpExchange *exchange, void *log)
{
    const HttpHead *request = exchange->request;
    log_head(request, log);
    g_autoptr(GError) error = NULL;
    g_autofree char *value = NULL;
    fuzz_outcome(http_request_query(request, "path", &value, &error), &error);
    g_string_append_printf(log, "%d %d %d %s\n", http_head_keeps_alive(request),
                           http_head_upgrade(request) != NULL, sse_is_accepted(request),
                           value ? value : "");
    g_autoptr(Inflater) inflater = inflater_new(exchange, &error);
    if (!fuzz_outcome(inflater, &error) || !fuzz_drain(inflater_read, inflater, log))
        exchange->must_close = true;
    http_respond(exchange, 200, NULL, "", 0);
}

static void log_requests(FuzzInput input, GString *log)
{
    g_autoptr(Stream) stream = fuzz_stream(input, NULL);
    http_serve_stream(&(HttpServer){.handle = log_request, .data = log}, stream);
}

static bool log_event(const char *type, const char *id, const char *data, void *log,
                      G_GNUC_UNUSED GError **error)
{
    g_assert_null(strchr(type, '\n'));
    g_string_append_printf(log, "%s|%s|%s\n", type, id ? id : "(none)", data);
    return true;
}

static void log_events(FuzzInput input, GString *log)
{
    g_autoptr(SseParser) parser = sse_parser_new(log_event, log);
    while (input.size > 0) {
        FuzzInput piece = fuzz_take_piece(&input, SIZE_MAX);
        g_assert_true(sse_parser_feed(parser, piece.data, piece.size, NULL));
    }
}

/* A request that is smuggled inside another would show as bytes after it. */
static void assert_one_request(const GString *sent, const HttpHead *original)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Stream) stream = fuzz_stream(fuzz_input_of(sent, SIZE_MAX), NULL);
    g_autoptr(HttpHead) request = http_request_read(stream, DEADLINE_NEVER, &error);
    g_assert_no_error(error);
    g_assert_cmpstr(request->target, ==, original->target);
    g_assert_cmpstr(http_header_get(request, "Host"), ==, http_header_get(original, "Host"));
    HttpBody body = http_body_of_request(stream, request);
    g_autoptr(GString) content = g_string_new(NULL);
    if (fuzz_drain(read_body, &body, content))
        g_assert_cmpint(stream_read(stream, &(char){0}, 1, DEADLINE_NEVER, NULL), ==, 0);
}

static bool note_status(HttpHead *response, void *status, G_GNUC_UNUSED GError **error)
{
    *(int *)status = response->status;
    return true;
}

static void relay(HttpExchange *exchange, void *answer)
{
    g_autoptr(GString) sent = g_string_new(NULL);
    g_autoptr(Stream) upstream = fuzz_stream(*(FuzzInput *)answer, sent);
    g_autoptr(GError) error = NULL;
    int status = 0;
    http_strip_hop_by_hop(exchange->request);
    fuzz_outcome(http_proxy(exchange, upstream, &(HttpProxy){note_status, .data = &status}, &error),
                 &error);
    if (status == 101)
        g_assert_nonnull(http_head_upgrade(exchange->request));
    else if (sent->len > 0 && http_header_get(exchange->request, "Host"))
        assert_one_request(sent, exchange->request);
}

/* What the client sends, a form feed, and what upstream answers to each request. */
static void fuzz_proxy(FuzzInput input)
{
    g_autofree char *requests = fuzz_take_text(&input);
    g_autoptr(Stream) stream =
        fuzz_stream((FuzzInput){requests, strlen(requests), input.piece}, NULL);
    http_serve_stream(&(HttpServer){.handle = relay, .data = &input}, stream);
}

/* The part of `whole` that a Content-Range names, if that is one of it. */
static bool part_of(const GString *whole, const char *content_range, FuzzInput *ret)
{
    g_auto(GStrv) words = g_strsplit_set(content_range, " -/", -1);
    guint64 first = 0, last = 0;
    if (g_strv_length(words) != 4 || whole->len == 0 ||
        !g_ascii_string_to_unsigned(words[1], 10, 0, whole->len - 1, &first, NULL) ||
        !g_ascii_string_to_unsigned(words[2], 10, first, whole->len - 1, &last, NULL) ||
        !(g_str_equal(words[3], "*") ||
          g_ascii_string_to_unsigned(words[3], 10, whole->len, whole->len, NULL, NULL)))
        return false;
    *ret = (FuzzInput){whole->str + first, last - first + 1, ret->piece};
    return true;
}

/* A guest's Range, a server's Content-Range and the whole resource, parted by form feeds. The guest
 * gets a part of the masked whole, so no range cuts a secret loose. */
static void fuzz_range(FuzzInput input)
{
    g_autofree char *range = fuzz_take_text(&input);
    g_autofree char *content_range = fuzz_take_text(&input);
    g_autoptr(GString) whole = g_string_new_len(input.data, (gssize)input.size);
    g_autoptr(HttpHead) request = http_request_new("GET", "/");
    g_autoptr(HttpHead) response = http_response_new(206);
    http_header_add(request, "Range", range);
    http_header_add(response, "Content-Range", content_range);
    g_autoptr(Mask) mask = mask_new();
    mask_add(mask, "secret");
    g_auto(EchoGuard) guard = {0};
    HttpProxy proxy = {0};
    echo_guard(&guard, mask, request, &proxy);
    g_autoptr(GError) error = NULL;
    if (!fuzz_outcome(proxy.on_response(response, proxy.data, &error), &error) ||
        !g_str_has_prefix(content_range, "bytes ") || !part_of(whole, content_range, &input))
        return;
    g_autoptr(GString) shown = g_string_new(NULL);
    for (FuzzInput piece = {.size = 1}; piece.size > 0;) {
        piece = fuzz_take_piece(&input, SIZE_MAX);
        g_assert_true(proxy.filter(piece.data, piece.size, shown, proxy.data, NULL));
    }
    mask_apply(mask, whole->str, whole->len);
    FuzzInput expected = {""};
    g_assert_true(response->status == 416 ||
                  part_of(whole, http_header_get(response, "Content-Range"), &expected));
    g_assert_cmpmem(shown->str, shown->len, expected.data, expected.size);
}

static void fuzz_requests(FuzzInput input)
{
    fuzz_compare_splits(input, log_requests);
}

static void fuzz_responses(FuzzInput input)
{
    fuzz_compare_splits(input, log_responses);
}

static void fuzz_events(FuzzInput input)
{
    fuzz_compare_splits(input, log_events);
}

const FuzzMode fuzz_modes[] = {
    {'q', fuzz_requests}, {'r', fuzz_responses}, {'p', fuzz_proxy},
    {'e', fuzz_events},   {'b', fuzz_range},     {0},
};
