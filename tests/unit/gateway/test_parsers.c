#include "unit.h"

#include "gateway/dialer/record.h"
#include "gateway/dns/message.h"
#include "gateway/secret/mask.h"
#include "gateway/tls/greeting.h"
#include "http/tls.h"

#include <string.h>

#define SEED 20260101
#define SECRET "sk-live/0123"
#define STARS "************"
#define BYTES(text) (const uint8_t *)(text), sizeof(text) - 1
#define QUESTION(name) "\x12\x34\x01\x00\0\1\0\0\0\0\0\0" name "\0\0\1\0\1"

static GByteArray *client_hello(const char *name)
{
    g_autoptr(SSL_CTX) context = SSL_CTX_new(TLS_client_method());
    g_autoptr(SSL) ssl = SSL_new(context);
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    if (name)
        SSL_set_tlsext_host_name(ssl, name);
    SSL_connect(ssl);
    uint8_t *data = NULL;
    long size = BIO_get_mem_data(SSL_get_wbio(ssl), &data);
    return g_byte_array_append(g_byte_array_new(), data, (guint)size);
}

UNIT_TEST(the_server_name_is_found_however_the_hello_is_cut)
{
    g_autoptr(GByteArray) hello = client_hello("a.example.com");
    for (size_t size = 0; size < hello->len; size++)
        assert_int_equal(greeting_classify(hello->data, size).kind, GREETING_INCOMPLETE);
    g_autoptr(GByteArray) pieces = g_byte_array_new();
    for (size_t i = 5; i < hello->len; i++)
        g_byte_array_append(pieces, (const uint8_t[]){22, 3, 1, 0, 1, hello->data[i]}, 6);
    const GByteArray *forms[] = {hello, pieces};
    for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
        Greeting greeting = greeting_classify(forms[i]->data, forms[i]->len);
        assert_int_equal(greeting.kind, GREETING_TLS);
        assert_string_equal(greeting.name, "a.example.com");
    }
    hello->data[1] = 0;
    assert_int_equal(greeting_classify(hello->data, hello->len).kind, GREETING_TLS);
    g_autoptr(GByteArray) unnamed = client_hello(NULL);
    Greeting greeting = greeting_classify(unnamed->data, unnamed->len);
    assert_true(greeting.kind == GREETING_TLS && !greeting.has_name);
}

UNIT_TEST(a_hello_with_two_names_is_bad)
{
#define NAME(letter) "\0\0\0\6\0\4\0\0\1" letter
#define HELLO "\x16\3\1\0\x40\1\0\0\x3c\3\3................................\0\0\0\0\0\x14"
    assert_int_equal(greeting_classify(BYTES(HELLO NAME("a") "\0\x15\0\6......")).kind,
                     GREETING_TLS);
    assert_int_equal(greeting_classify(BYTES(HELLO NAME("a") NAME("b"))).kind, GREETING_BAD_TLS);
    assert_int_equal(greeting_classify(BYTES("\x15\0\0\0\2\1\0")).kind, GREETING_BAD_TLS);
    /* A MongoDB message of 278 bytes. */
    assert_int_equal(greeting_classify(BYTES("\x16\1\0\0\1\0\0\0")).kind, GREETING_OTHER);
    assert_int_equal(greeting_classify(BYTES("\x15\3\1\0\2\1\0")).kind, GREETING_BAD_TLS);
}

UNIT_TEST(what_a_lenient_server_takes_for_http_is_http)
{
    static const struct {
        const char *text;
        GreetingKind kind;
    } cases[] = {
        {"GET / HTTP/1.1\r\n", GREETING_HTTP},    {"\r\n\r\nget\t/\x01 http/1.0", GREETING_HTTP},
        {"PUT / HTTP", GREETING_INCOMPLETE},      {"GET http://other/\r\n", GREETING_HTTP},
        {"GET key\r\n", GREETING_OTHER},          {"SSH-2.0-OpenSSH_9 Debian\r\n", GREETING_OTHER},
        {"*1\r\n$4\r\nPING\r\n", GREETING_OTHER}, {"\x01\x02", GREETING_OTHER},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_int_equal(
            greeting_classify((const uint8_t *)cases[i].text, strlen(cases[i].text)).kind,
            cases[i].kind);
    g_autofree char *endless = g_strnfill(GREETING_MAX_SIZE, 'G');
    assert_int_equal(greeting_classify((uint8_t *)endless, GREETING_MAX_SIZE).kind, GREETING_HTTP);
}

UNIT_TEST(a_query_gives_only_its_question)
{
    DnsQuery query;
    assert_true(dns_query_parse(BYTES(QUESTION("\1A\3com") "smuggled"), &query));
    assert_string_equal(query.name, "A.com");
    Address address = address_from_ipv4(0x01020304);
    g_autoptr(GByteArray) reply = dns_reply_new(&query, ns_r_noerror, &address, 1);
    static const char expected[] = "\x12\x34\x81\x80\0\1\0\1\0\0\0\0\1A\3com\0\0\1\0\1"
                                   "\xc0\x0c\0\1\0\1\0\0\0\x1e\0\4\1\2\3\4";
    assert_int_equal(reply->len, sizeof expected - 1);
    assert_memory_equal(reply->data, expected, reply->len);

    assert_true(dns_query_parse(BYTES(QUESTION("\3x.y\3z\0z")), &query));
    assert_string_equal(query.name, "x%y.z%z");
    assert_true(dns_query_parse(BYTES(QUESTION("\xc0\x0c")), &query));
    assert_int_equal(query.fault, ns_r_formerr);
    assert_false(dns_query_parse(reply->data, reply->len, &query));
}

/* Under a sanitizer, this finds reads out of bounds. */
UNIT_TEST(damaged_input_is_survived)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    g_autoptr(GByteArray) hello = client_hello("a.example.com");
    for (int round = 0; round < 20000; round++) {
        static const char question[] = QUESTION("\1a\7example\3com");
        int size =
            g_rand_int_range(random, 1, round % 2 ? (int)hello->len + 1 : (int)sizeof question);
        g_autofree uint8_t *data =
            g_memdup2(round % 2 ? hello->data : (const uint8_t *)question, (size_t)size);
        data[g_rand_int_range(random, 0, size)] = (uint8_t)g_rand_int(random);
        DnsQuery query;
        assert_true(greeting_classify(data, (size_t)size).name_size <= GREETING_NAME_SIZE);
        if (dns_query_parse(data, (size_t)size, &query))
            assert_in_range(query.question_end, NS_HFIXEDSZ, size);
    }
}

static Mask *secret_mask(void)
{
    Mask *mask = mask_new();
    mask_add(mask, SECRET);
    return mask;
}

UNIT_TEST(a_secret_is_masked_at_every_border)
{
    static const char text[] = SECRET " sk-live\\/0123 sk-live%2F0123 c2stbGl2ZS8wMTIz sk-" SECRET;
    static const char shown[] = STARS " " STARS "* " STARS "** " STARS "**** sk-" STARS;
    for (size_t step = 1; step < sizeof text; step++) {
        g_autoptr(Mask) mask = secret_mask();
        g_autoptr(MaskStream) stream = mask_stream_new(mask);
        g_autoptr(GString) out = g_string_new(NULL);
        for (size_t at = 0; at < strlen(text); at += step)
            mask_feed(stream, text + at, MIN(step, strlen(text) - at), out);
        mask_feed(stream, "", 0, out);
        assert_string_equal(out->str, shown);
    }
}

UNIT_TEST(a_secret_is_masked_in_json_that_leaves_slashes_alone)
{
    g_autoptr(Mask) mask = mask_new();
    mask_add(mask, "a\"b/c");
    char text[] = "<a\\\"b/c>";
    mask_apply(mask, text, strlen(text));
    assert_string_equal(text, "<******>");
}

UNIT_TEST(holding_back_says_nothing_of_the_secret)
{
    static const char *const cases[][2] = {
        {"data: sk-li", "data: "}, {"data: xy-zw", "data: "}, {"data: sk\n\n", "data: sk\n\n"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Mask) mask = secret_mask();
        g_autoptr(MaskStream) stream = mask_stream_new(mask);
        g_autoptr(GString) out = g_string_new(NULL);
        mask_feed(stream, cases[i][0], strlen(cases[i][0]), out);
        assert_string_equal(out->str, cases[i][1]);
    }
}

UNIT_TEST(a_secret_is_masked_across_websocket_fragments)
{
    static const char frames[] = "\x01\x05sk-li\x89\x0c" SECRET "\x80\x07ve/0123\x82\x00";
    static const char shown[] = "\x89\x0c" STARS "\x81\x0c" STARS "\x82\x00";
    for (size_t step = 1; step < sizeof frames; step++) {
        g_autoptr(Mask) mask = secret_mask();
        g_autoptr(MaskStream) stream = mask_stream_new(mask);
        g_autoptr(GString) out = g_string_new(NULL);
        for (size_t at = 0; at < sizeof frames - 1; at += step)
            assert_true(mask_feed_frames(stream, frames + at, MIN(step, sizeof frames - 1 - at),
                                         out, NULL));
        assert_int_equal(out->len, sizeof shown - 1);
        assert_memory_equal(out->str, shown, out->len);
        assert_false(mask_feed_frames(stream, "\xc1\x00", 2, out, NULL));
    }
}

UNIT_TEST(a_gateway_cannot_speak_for_another_sandbox)
{
#define RECORD(more)                                                                               \
    "{\"time\":1,\"count\":1,\"kind\":\"deny\",\"protocol\":\"dns\",\"rule\":\"r\","               \
    "\"reason\":\"as_written\"" more "}"
    static const char *const cases[][2] = {
        {RECORD(""), "as_written"},
        {RECORD(",\"sandbox_id\":\"other\""), "damaged_record"},
        {RECORD(",\"host\":[]"), "damaged_record"},
        {"[]", "damaged_record"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        auto_json json_t *record = record_from_line(cases[i][0], strlen(cases[i][0]), "id", "own");
        assert_string_equal(json_get_string(record, "reason"), cases[i][1]);
        assert_string_equal(json_get_string(record, "sandbox_id"), "own");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_server_name_is_found_however_the_hello_is_cut),
        cmocka_unit_test(a_hello_with_two_names_is_bad),
        cmocka_unit_test(what_a_lenient_server_takes_for_http_is_http),
        cmocka_unit_test(a_query_gives_only_its_question),
        cmocka_unit_test(damaged_input_is_survived),
        cmocka_unit_test(a_secret_is_masked_at_every_border),
        cmocka_unit_test(a_secret_is_masked_in_json_that_leaves_slashes_alone),
        cmocka_unit_test(holding_back_says_nothing_of_the_secret),
        cmocka_unit_test(a_secret_is_masked_across_websocket_fragments),
        cmocka_unit_test(a_gateway_cannot_speak_for_another_sandbox),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
