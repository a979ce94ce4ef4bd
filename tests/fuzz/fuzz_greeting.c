/* The first bytes of a guest's connection, checked against what real servers make of them. */
#include "fuzz.h"

#include "gateway/tls/greeting.h"
#include "http/head.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#define PREFIXES_MAX 64
/* The list's length, the name's type and the name's length. */
#define SERVER_NAME_OFFSET 5

static Greeting classify(FuzzInput input, size_t size)
{
    /* A copy, so that a read past the end shows. */
    g_autofree uint8_t *bytes = g_memdup2(input.data, size);
    return greeting_classify(bytes, size);
}

/* The gateway acts on the first answer that it gets, so more bytes must not change it. */
static void check_prefixes(FuzzInput input, const Greeting *whole)
{
    size_t step = MAX(input.piece, input.size / PREFIXES_MAX);
    for (size_t size = input.piece; size < input.size; size += step) {
        Greeting early = classify(input, size);
        if (early.kind == GREETING_INCOMPLETE)
            continue;
        g_assert_cmpint(early.kind, ==, whole->kind);
        g_assert_cmpmem(early.name, early.name_size, whole->name, whole->name_size);
        return;
    }
}

static int compare_names(SSL *ssl, G_GNUC_UNUSED int *alert, G_GNUC_UNUSED void *data)
{
    const Greeting *greeting = SSL_get_app_data(ssl);
    const unsigned char *extension = NULL;
    size_t size = 0;
    bool has_name = SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &extension, &size);
    g_assert_cmpint(has_name, ==, greeting->has_name);
    if (has_name)
        g_assert_cmpmem(extension + SERVER_NAME_OFFSET, size - SERVER_NAME_OFFSET, greeting->name,
                        greeting->name_size);
    return SSL_CLIENT_HELLO_ERROR;
}

/* If OpenSSL takes the bytes for a hello, it sees the name that we saw. */
static void check_against_openssl(FuzzInput input, Greeting *greeting)
{
    static SSL_CTX *context;
    if (!context) {
        context = SSL_CTX_new(TLS_server_method());
        SSL_CTX_set_client_hello_cb(context, compare_names, NULL);
    }
    SSL *ssl = SSL_new(context);
    SSL_set_app_data(ssl, greeting);
    SSL_set_bio(ssl, BIO_new_mem_buf(input.data, (int)input.size), BIO_new(BIO_s_null()));
    SSL_accept(ssl);
    SSL_free(ssl);
    ERR_clear_error();
}

static void check_against_http(FuzzInput input, const Greeting *greeting)
{
    g_autoptr(Stream) stream = fuzz_stream((FuzzInput){input.data, input.size, SIZE_MAX}, NULL);
    g_autoptr(HttpHead) request = http_request_read(stream, DEADLINE_NEVER, NULL);
    if (request)
        g_assert_cmpint(greeting->kind, ==, GREETING_HTTP);
}

static void fuzz_greeting(FuzzInput input)
{
    if (input.size == 0)
        return;
    Greeting greeting = classify(input, input.size);
    check_prefixes(input, &greeting);
    if (greeting.kind == GREETING_BAD_TLS)
        return;
    check_against_http(input, &greeting);
    if (greeting.kind != GREETING_HTTP)
        check_against_openssl(input, &greeting);
}

const FuzzMode fuzz_modes[] = {{'g', fuzz_greeting}, {0}};
