#include "peer.h"

#include "http/sse.h"

#include <string.h>

#define POST "POST / HTTP/1.1\r\nHost: a\r\n"

static HttpHead *parse(const char *text, GError **error)
{
    return http_request_parse(text, strlen(text), error);
}

UNIT_TEST(a_request_is_written_anew)
{
    g_autoptr(HttpHead) head = parse("QUERY http://A.com:81?x=%20 HTTP/1.1\r\nhost:a.com:81\r\n"
                                     "Empty:\r\ncontent-length: 007 \r\nX:  caf\xc3\xa9\t\r\n\r\n",
                                     NULL);
    assert_non_null(head);
    g_autoptr(GString) out = g_string_new(NULL);
    assert_true(http_head_format(head, out, NULL));
    assert_string_equal(out->str, "QUERY /?x=%20 HTTP/1.1\r\nhost: a.com:81\r\nEmpty: \r\n"
                                  "X: caf\xc3\xa9\r\nContent-Length: 7\r\n\r\n");
}

UNIT_TEST(ambiguous_requests_are_refused)
{
    static const char *const requests[] = {
        "GET / HTTP/1.1\r\n\r\n",
        POST "Host: a\r\n\r\n",
        POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\n",
        POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        POST "Content-Length: +1\r\n\r\n",
        POST "Content-Length: 1 1\r\n\r\n",
        POST "Content-Length:\r\n\r\n",
        POST "Content-Length: 9223372036854775808\r\n\r\n",
        POST "Content-Length : 1\r\n\r\n",
        POST "Transfer-Encoding: gzip, chunked\r\n\r\n",
        POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n",
        POST "Transfer-Encoding: identity\r\nTransfer-Encoding: chunked\r\n\r\n",
        POST "Transfer-Encoding: identity\r\n\r\n",
        POST "X: 1\r\n folded\r\n\r\n",
        POST "X: 1\r\n Y: 2\r\n\r\n",
        POST "X: 1\nY: 2\r\n\r\n",
        POST "X: 1\rY: 2\r\n\r\n",
        POST "X: \x01\r\n\r\n",
        POST "X Y: 1\r\n\r\n",
        POST ": 1\r\n\r\n",
        POST "X\r\n\r\n",
        "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
        "CONNECT a:443 HTTP/1.1\r\nHost: a:443\r\n\r\n",
        "CONNECT / HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET http://b/ HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET http://a@b/ HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET ftp://a/ HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET * HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /#x HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /\r\nHost: a\r\n\r\n",
        "GET / HTTP/2.0\r\nHost: a\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a b\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a:99999\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: [a]\r\n\r\n",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(requests); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(HttpHead) head = parse(requests[i], &error);
        assert_string_equal(error_is(error, ERROR_PROTOCOL) ? "refused" : requests[i], "refused");
    }
}

UNIT_TEST(the_count_of_headers_is_capped)
{
    g_autoptr(GString) text = g_string_new(POST "\r\n");
    for (int count = 2; count <= HTTP_MAX_HEADERS + 1; count++) {
        g_string_insert(text, strlen(POST), "X: 1\r\n");
        g_autoptr(GError) error = NULL;
        g_autoptr(HttpHead) head = parse(text->str, &error);
        assert_int_equal(error_is(error, ERROR_TOO_LARGE), count > HTTP_MAX_HEADERS);
    }
}

UNIT_TEST(the_size_of_a_head_is_capped)
{
    for (size_t size = HTTP_MAX_HEAD_SIZE; size <= HTTP_MAX_HEAD_SIZE + 1; size++) {
        g_autofree char *value = g_strnfill(size - strlen(POST "X: \r\n\r\n"), 'x');
        g_autofree char *text = g_strconcat(POST "X: ", value, "\r\n\r\n", NULL);
        g_autoptr(GError) error = NULL;
        g_autoptr(HttpHead) head = parse(text, &error);
        assert_int_equal(error_is(error, ERROR_TOO_LARGE), size > HTTP_MAX_HEAD_SIZE);
    }
}

UNIT_TEST(a_value_cannot_add_a_header)
{
    g_autoptr(HttpHead) head = http_response_new(200);
    g_autoptr(GString) out = g_string_new(NULL);
    http_header_add(head, "Location", "/\r\nSet-Cookie: a=b");
    assert_false(http_head_format(head, out, NULL));
}

UNIT_TEST(hosts_split)
{
    int port = -1;
    g_autofree char *name = http_host_split("Example.COM", &port);
    assert_string_equal(name, "example.com");
    assert_int_equal(port, 0);
    g_autofree char *address = http_host_split("[::1]:8080", &port);
    assert_string_equal(address, "::1");
    assert_int_equal(port, 8080);
}

UNIT_TEST(queries_decode)
{
    g_autoptr(HttpHead) head = http_request_new("GET", "/p?flag&path=a+b%2B%ff&nul=%00&path=2");
    g_autofree char *path = NULL, *flag = NULL, *other = NULL;
    assert_true(http_request_query(head, "path", &path, NULL));
    assert_string_equal(path, "a b+\xff");
    assert_true(http_request_query(head, "flag", &flag, NULL));
    assert_string_equal(flag, "");
    assert_true(http_request_query(head, "absent", &other, NULL));
    assert_null(other);
    assert_false(http_request_query(head, "nul", &other, NULL));
}

static GBytes *read_chunked(const char *wire, Stream *near, Stream *far, GError **error)
{
    peer_send(far, wire);
    stream_end_writing(far);
    HttpBody body = http_body_of_request(near, &(HttpHead){.body_size = HTTP_SIZE_CHUNKED});
    return http_body_read_all(&body, 100, SOON, error);
}

UNIT_TEST(chunks_decode_and_leave_the_next_message)
{
    g_autoptr(Stream) near = NULL;
    g_autoptr(Stream) far = NULL;
    peer_pair(&near, &far);
    g_autoptr(GBytes) body =
        read_chunked("2;x=y\r\nab\r\n0A\r\n0123456789\r\n0\r\nT: 1\r\n\r\nnext", near, far, NULL);
    assert_string_equal(g_bytes_get_data(body, NULL), "ab0123456789");
    peer_expect(near, "next");
}

UNIT_TEST(bad_chunks_are_refused)
{
    static const struct {
        const char *wire;
        ErrorCode code;
    } cases[] = {
        {"1\na\r\n0\r\n\r\n", ERROR_PROTOCOL},
        {"1;x\na\r\n0\r\n\r\n", ERROR_PROTOCOL},
        {"1\r\nab\r\n0\r\n\r\n", ERROR_PROTOCOL},
        {"0x1\r\na\r\n0\r\n\r\n", ERROR_PROTOCOL},
        {"10000000000000001\r\na", ERROR_PROTOCOL},
        {"\r\n", ERROR_PROTOCOL},
        {"1\r\na\r\n", ERROR_CLOSED},
        {"65\r\na", ERROR_TOO_LARGE},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Stream) near = NULL;
        g_autoptr(Stream) far = NULL;
        g_autoptr(GError) error = NULL;
        peer_pair(&near, &far);
        assert_null(read_chunked(cases[i].wire, near, far, &error));
        assert_int_equal(error_code(error), cases[i].code);
    }
}

static bool note_event(const char *type, const char *id, const char *data, void *notes,
                       G_GNUC_UNUSED GError **error)
{
    g_string_append_printf(notes, "<%s|%s|%s>", type, id ? id : "-", data);
    return true;
}

UNIT_TEST(events_parse_across_any_border)
{
    const char *wire = ": hi\n\nevent: a\r\nid: 7\r\ndata: 1\r\ndata:2\r\n\r\ndata: 3\n\ndata: cut";
    g_autoptr(GString) notes = g_string_new(NULL);
    g_autoptr(SseParser) parser = sse_parser_new(note_event, notes);
    for (; *wire; wire++)
        assert_true(sse_parser_feed(parser, wire, 1, NULL));
    assert_string_equal(notes->str, "<a|7|1\n2><message|-|3>");
}

UNIT_TEST(an_absolute_target_can_stand_for_the_host_or_the_server)
{
    const char *text = "OPTIONS http://a:81 HTTP/1.0\r\n\r\n";
    g_autoptr(HttpHead) head = http_request_parse(text, strlen(text), NULL);
    assert_string_equal(http_header_get(head, "Host"), "a:81");
    assert_string_equal(head->target, "*");
    text = "GET http://user@a/ HTTP/1.0\r\n\r\n";
    assert_null(http_request_parse(text, strlen(text), NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_written_anew),
        cmocka_unit_test(ambiguous_requests_are_refused),
        cmocka_unit_test(the_count_of_headers_is_capped),
        cmocka_unit_test(the_size_of_a_head_is_capped),
        cmocka_unit_test(a_value_cannot_add_a_header),
        cmocka_unit_test(hosts_split),
        cmocka_unit_test(queries_decode),
        cmocka_unit_test(chunks_decode_and_leave_the_next_message),
        cmocka_unit_test(bad_chunks_are_refused),
        cmocka_unit_test(events_parse_across_any_border),
        cmocka_unit_test(an_absolute_target_can_stand_for_the_host_or_the_server),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
