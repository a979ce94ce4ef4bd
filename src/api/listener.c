#include "api/listener.h"

#include "http/tls.h"

#include <netinet/in.h>

static const char *certificate_path, *key_path;
static bool allows_plain_http, is_local;
static SSL_CTX *tls;

const Setting listener_settings[] = {
    {"tls-cert", SETTING_STRING, &certificate_path,
     "Serve https with this PEM certificate, followed by its chain"},
    {"tls-key", SETTING_STRING, &key_path, "The certificate's private key, as unencrypted PEM"},
    {"allow-plain-http", SETTING_BOOL, &allows_plain_http,
     "Listen off loopback without TLS, as behind a proxy that provides it"},
    {0},
};

static bool is_on_loopback(int listener)
{
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } bound = {0};
    getsockname(listener, &bound.any, &(socklen_t){sizeof bound});
    if (bound.any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&bound.six.sin6_addr);
    return ntohl(bound.four.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool listener_prepare(int listener, GError **error)
{
    is_local = is_on_loopback(listener);
    if (!certificate_path != !key_path)
        return fail_setting(error, key_path ? "tls-key" : "tls-cert",
                            "--tls-cert and --tls-key go together");
    if (certificate_path) {
        tls = tls_server_context_new(certificate_path, key_path, error);
        return tls || config_blame(error, g_str_has_prefix((*error)->message, certificate_path)
                                              ? "tls-cert"
                                              : "tls-key");
    }
    return allows_plain_http || is_local ||
           fail_setting(
               error, "listen",
               "API keys would cross the network in clear text: listen on loopback, or give "
               "--tls-cert and --tls-key, or --allow-plain-http");
}

bool listener_is_on_loopback(void)
{
    return is_local;
}

SSL_CTX *listener_tls(void)
{
    return tls;
}

char *listener_certificate(void)
{
    if (!tls)
        return NULL;
    BIO *memory = BIO_new(BIO_s_mem());
    PEM_write_bio_X509(memory, SSL_CTX_get0_certificate(tls));
    char *bytes = NULL;
    long size = BIO_get_mem_data(memory, &bytes);
    char *text = g_strndup(bytes, (size_t)size);
    BIO_free(memory);
    return text;
}
