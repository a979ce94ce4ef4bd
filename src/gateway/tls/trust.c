#include "gateway/tls/trust.h"

#include "base/cleanup.h"
#include "gateway/net/text_tree.h"
#include "gateway/net/uplink.h"

#define MAX_CACHED 64
#define MAX_CHAIN_LENGTH 16
#define NAME_MAX_SIZE 2048

typedef STACK_OF(X509) Certificates;

static GMutex lock;
static GTree *known; /* from a subject to its Certificates, which may be none */

static void certificates_free(Certificates *list)
{
    sk_X509_pop_free(list, X509_free);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Certificates, certificates_free)

void trust_forget(void)
{
    SCOPE_LOCK(&lock);
    g_clear_pointer(&known, g_tree_unref);
}

static bool add_known(Certificates *trusted, const char *subject)
{
    SCOPE_LOCK(&lock);
    Certificates *list = known ? g_tree_lookup(known, subject) : NULL;
    return list && X509_add_certs(trusted, list, X509_ADD_FLAG_UP_REF | X509_ADD_FLAG_NO_DUP);
}

static void add_fetched(Certificates *trusted, const char *subject)
{
    auto_json json_t *result = uplink_call(DIALER_FIND_AUTHORITIES,
                                           json_pack("{s:s}", "name_base64", subject), NULL, NULL);
    if (!result)
        return;
    const json_t *texts = json_object_get(result, "certificates_base64");
    Certificates *list = sk_X509_new_null();
    for (size_t i = 0; i < json_array_size(texts); i++) {
        size_t size = 0;
        g_autofree uint8_t *der =
            g_base64_decode(json_string_value(json_array_get(texts, i)), &size);
        X509 *certificate = d2i_X509_AUX(NULL, &(const uint8_t *){der}, (long)size);
        if (certificate)
            sk_X509_push(list, certificate);
    }
    X509_add_certs(trusted, list, X509_ADD_FLAG_UP_REF | X509_ADD_FLAG_NO_DUP);
    SCOPE_LOCK(&lock);
    if (!known)
        known = text_tree_new((GDestroyNotify)certificates_free);
    if (g_tree_nnodes(known) == MAX_CACHED)
        g_tree_remove_all(known);
    g_tree_replace(known, g_strdup(subject), list);
}

/* `list` may be `trusted` itself, and then grows on the way. */
static void add_issuers(Certificates *trusted, const Certificates *list)
{
    for (int i = 0; i < MIN(sk_X509_num(list), MAX_CHAIN_LENGTH); i++) {
        const uint8_t *der = NULL;
        size_t size = 0;
        if (!X509_NAME_get0_der(X509_get_issuer_name(sk_X509_value(list, i)), &der, &size) ||
            size > NAME_MAX_SIZE)
            continue;
        g_autofree char *subject = g_base64_encode(der, size);
        if (!add_known(trusted, subject))
            add_fetched(trusted, subject);
    }
}

int trust_verify(X509_STORE_CTX *context, G_GNUC_UNUSED void *unused)
{
    g_autoptr(Certificates) trusted = sk_X509_new_null();
    add_issuers(trusted, X509_STORE_CTX_get0_untrusted(context));
    add_issuers(trusted, trusted);
    X509_STORE_CTX_set0_trusted_stack(context, trusted);
    return X509_verify_cert(context) == 1;
}
