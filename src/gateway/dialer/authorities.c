#include "gateway/dialer/authorities.h"

#include "http/tls.h"

#include <openssl/err.h>

#define MAX_FOUND 16

static X509_STORE *store;

bool authorities_load(GError **error)
{
    store = X509_STORE_new();
    return (store && X509_STORE_set_default_paths(store)) ||
           tls_fail(error, ERROR_INTERNAL, "cannot load the host's certificate authorities");
}

static json_t *encode(const X509 *certificate)
{
    uint8_t *der = NULL;
    int size = i2d_X509_AUX(certificate, &der);
    g_autofree char *text = g_base64_encode(der, (size_t)MAX(size, 0));
    OPENSSL_free(der);
    return json_string(text);
}

json_t *authorities_find(const char *subject)
{
    size_t size = 0;
    g_autofree uint8_t *der = g_base64_decode(subject, &size);
    X509_NAME *name = d2i_X509_NAME(NULL, &(const uint8_t *){der}, (long)size);
    X509_STORE_CTX *context = X509_STORE_CTX_new();
    STACK_OF(X509) *found = name && context && X509_STORE_CTX_init(context, store, NULL, NULL)
                                ? X509_STORE_CTX_get1_certs(context, name)
                                : NULL;
    json_t *list = json_array();
    for (int i = 0; i < MIN(sk_X509_num(found), MAX_FOUND); i++)
        json_array_append_new(list, encode(sk_X509_value(found, i)));
    sk_X509_pop_free(found, X509_free);
    X509_STORE_CTX_free(context);
    X509_NAME_free(name);
    ERR_clear_error();
    return list;
}
