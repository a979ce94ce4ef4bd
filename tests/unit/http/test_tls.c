#include "peer.h"

#include "http/certificate.h"
#include "http/tls.h"

#include <openssl/x509v3.h>
#include <string.h>

typedef struct {
    SSL_CTX *context;
    Stream *stream;
} Server;

/* Gives the server a self-signed certificate whose common name is a.test. */
static X509 *certify(SSL_CTX *context, const char *names)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    X509_set_version(certificate, X509_VERSION_3);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                               (const unsigned char *)"a.test", -1, -1, 0);
    X509_set_issuer_name(certificate, X509_get_subject_name(certificate));
    X509_gmtime_adj(X509_getm_notBefore(certificate), -60);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
    X509_set_pubkey(certificate, key);
    assert_true(certificate_add_extension(certificate, certificate, NID_subject_alt_name, names));
    X509_sign(certificate, key, EVP_sha256());
    assert_true(SSL_CTX_use_cert_and_key(context, certificate, key, NULL, 1));
    EVP_PKEY_free(key);
    X509_free(certificate);
    return SSL_CTX_get0_certificate(context);
}

/* Looks at the first bytes, as the gateway does, and then echoes. */
static void *echo(void *data)
{
    const Server *server = data;
    char buffer[5000];
    ssize_t count = stream_read(server->stream, buffer, 10, SOON, NULL);
    stream_unread(server->stream, buffer, (size_t)count);
    if (!tls_accept(server->stream, server->context, SOON, NULL))
        return NULL;
    while ((count = stream_read(server->stream, buffer, sizeof buffer, SOON, NULL)) > 0)
        stream_write(server->stream, buffer, (size_t)count, SOON, NULL);
    stream_end_writing(server->stream);
    return NULL;
}

static bool talk_to(const char *names, const char *host, bool is_trusted, GError **error)
{
    g_autoptr(SSL_CTX) server_context = tls_server_context_new(NULL, NULL, NULL);
    g_autoptr(SSL_CTX) context = tls_client_context_new(NULL, NULL);
    X509 *certificate = certify(server_context, names);
    if (is_trusted)
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate);
    g_autoptr(Stream) stream = NULL;
    g_autoptr(Stream) served = NULL;
    peer_pair(&stream, &served);
    Server server = {server_context, served};
    GThread *thread = g_thread_new("server", echo, &server);
    bool is_connected = tls_connect(stream, context, host, SOON, error);
    if (is_connected) {
        g_autofree char *text = g_strnfill(50000, 'x');
        peer_send(stream, text);
        stream_end_writing(stream);
        peer_expect(stream, text);
        peer_expect_end(stream);
    }
    stream_abort(stream);
    g_thread_join(thread);
    return is_connected;
}

static bool talk(const char *host, bool is_trusted, GError **error)
{
    return talk_to("DNS:a.test", host, is_trusted, error);
}

UNIT_TEST(a_common_name_vouches_for_no_host)
{
    assert_true(talk_to("IP:127.0.0.1", "127.0.0.1", true, NULL));
    assert_false(talk_to("IP:127.0.0.1", "a.test", true, NULL));
}

UNIT_TEST(bytes_pass_and_a_half_close_too)
{
    assert_true(talk("a.test", true, NULL));
}

UNIT_TEST(the_certificate_must_be_trusted_and_match)
{
    g_autoptr(GError) error = NULL;
    assert_false(talk("b.test", true, &error));
    assert_non_null(strstr(error->message, "hostname mismatch"));
    assert_false(talk("127.0.0.1", true, NULL));
    assert_false(talk("a.test", false, NULL));
}

UNIT_TEST(a_missing_file_is_named)
{
    g_autoptr(GError) error = NULL;
    assert_null(tls_server_context_new("/absent.pem", "/absent.key", &error));
    assert_string_equal(error->message,
                        "/absent.pem: cannot load a PEM certificate: No such file or directory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_pass_and_a_half_close_too),
        cmocka_unit_test(the_certificate_must_be_trusted_and_match),
        cmocka_unit_test(a_common_name_vouches_for_no_host),
        cmocka_unit_test(a_missing_file_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
