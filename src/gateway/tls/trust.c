#include "gateway/tls/trust.h"

#include "gateway/net/text_tree.h"

#define MAX_CACHED 64
#define MAX_CHAIN_LENGTH 16
#define NAME_MAX_SIZE 2048

typedef STACK_OF(X509) Certificates;

static GTree *known; /* from a subject to its Certificates, which may be none */

static void certificates_free(Certificates *list)
{
    sk_X509_pop_free(list, X509_free);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Certificates, certificates_free)

void trust_forget(void)
{
    g_clear_pointer(&known, g_tree_unref);
}

void trust_query_clear(TrustQuery *query)
{
    g_clear_pointer(&query->subject, g_free);
    g_clear_pointer(&query->call, call_free);
}

Progress trust_fetch(TrustQuery *query, Task *task, GError **error)
{
    if (!query->call)
        query->call = uplink_call(task, DIALER_FIND_AUTHORITIES,
                                  json_pack("{s:s}", "name_base64", query->subject));
    if (call_is_pending(query->call))
        return PROGRESS_WAITING;
    auto_json json_t *result = call_finish(&query->call, NULL, error);
    if (!result)
        return PROGRESS_FAILED;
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
    if (!known)
        known = text_tree_new((GDestroyNotify)certificates_free);
    if (g_tree_nnodes(known) == MAX_CACHED)
        g_tree_remove_all(known);
    g_tree_replace(known, g_steal_pointer(&query->subject), list);
    return PROGRESS_DONE;
}

/* `list` may be `trusted` itself, and then grows on the way. Returns the first subject of which
 * nothing is known, or NULL. */
static char *add_issuers(Certificates *trusted, const Certificates *list)
{
    for (int i = 0; i < MIN(sk_X509_num(list), MAX_CHAIN_LENGTH); i++) {
        const uint8_t *der = NULL;
        size_t size = 0;
        if (!X509_NAME_get0_der(X509_get_issuer_name(sk_X509_value(list, i)), &der, &size) ||
            size > NAME_MAX_SIZE)
            continue;
        g_autofree char *subject = g_base64_encode(der, size);
        Certificates *found = known ? g_tree_lookup(known, subject) : NULL;
        if (!found)
            return g_steal_pointer(&subject);
        X509_add_certs(trusted, found, X509_ADD_FLAG_UP_REF | X509_ADD_FLAG_NO_DUP);
    }
    return NULL;
}

int trust_verify(X509_STORE_CTX *context, G_GNUC_UNUSED void *unused)
{
    SSL *ssl = X509_STORE_CTX_get_ex_data(context, SSL_get_ex_data_X509_STORE_CTX_idx());
    TrustQuery *query = SSL_get_app_data(ssl);
    g_autoptr(Certificates) trusted = sk_X509_new_null();
    query->subject = add_issuers(trusted, X509_STORE_CTX_get0_untrusted(context));
    if (!query->subject)
        query->subject = add_issuers(trusted, trusted);
    if (query->subject)
        return SSL_set_retry_verify(ssl);
    X509_STORE_CTX_set0_trusted_stack(context, trusted);
    return X509_verify_cert(context) == 1;
}
