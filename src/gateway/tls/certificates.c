#include "gateway/tls/certificates.h"

#include "gateway/net/flow.h"
#include "gateway/net/text_tree.h"
#include "http/certificate.h"

#include <string.h>

#define MAX_CACHED 128
#define COMMON_NAME_MAX_LENGTH 64
#define RENEWAL_RETRY MINUTES(1)

static EVP_PKEY *authority_key, *leaf_key;
static X509 *authority;
static Deadline renewal;
static Call *issuing;
static GError *last_failure; /* of issuing */
static GTree *leaves;        /* by name; they end when the authority does */

static bool make_keys(GError **error)
{
    if (!leaves)
        leaves = text_tree_new((GDestroyNotify)X509_free);
    authority_key = authority_key ? authority_key : EVP_EC_gen("P-256");
    leaf_key = leaf_key ? leaf_key : EVP_EC_gen("P-256");
    return (authority_key && leaf_key) || tls_fail(error, ERROR_INTERNAL, "cannot make a key");
}

static bool adopt_authority(GError **error)
{
    auto_json json_t *result = call_finish(&issuing, NULL, error);
    size_t size = 0;
    if (!result)
        return fail_prefix(error, "cannot get the sandbox's certificate");
    const char *text = json_get_string(result, "certificate_base64");
    g_autofree unsigned char *der = g_base64_decode(text ? text : "", &size);
    X509 *issued = d2i_X509(NULL, &(const unsigned char *){der}, (long)size);
    if (!issued)
        return tls_fail(error, ERROR_PROTOCOL, "cannot read the sandbox's certificate");
    X509_free(authority);
    authority = issued;
    renewal = deadline_in(MILLISECONDS(json_get_int(result, "lease_ms")));
    g_tree_remove_all(leaves);
    return true;
}

static void finish_renewal(G_GNUC_UNUSED void *unused)
{
    g_clear_error(&last_failure);
    adopt_authority(&last_failure);
    flows_wake();
}

static void start_renewal(void)
{
    static Task task = {finish_renewal};
    unsigned char *point = NULL;
    size_t size = EVP_PKEY_get1_encoded_public_key(authority_key, &point);
    g_autofree char *public_key = g_base64_encode(point, size);
    OPENSSL_free(point);
    renewal = deadline_in(RENEWAL_RETRY);
    issuing = uplink_call(&task, DIALER_ISSUE, json_pack("{s:s}", "public_key_base64", public_key));
    if (!call_is_pending(issuing))
        task_wake(&task);
}

/* One that is past its lease is still valid for a while, so the api may be away. */
static Progress have_authority(bool *has_waited, GError **error)
{
    bool is_valid = authority && X509_cmp_current_time(X509_get0_notAfter(authority)) > 0;
    if (!make_keys(error))
        return PROGRESS_FAILED;
    if (!issuing && (is_valid ? deadline_poll_ms(renewal) == 0 : !*has_waited))
        start_renewal();
    *has_waited = true;
    if (is_valid)
        return PROGRESS_DONE;
    if (issuing)
        return PROGRESS_WAITING;
    error_set(error, ERROR_UNAVAILABLE, "%s",
              last_failure ? last_failure->message : "the sandbox's certificate has expired");
    return PROGRESS_FAILED;
}

static bool add_extensions(X509 *leaf, const char *name)
{
    g_autofree char *alternative = g_strconcat("DNS:", name, NULL);
    const struct {
        int id;
        const char *value;
    } extensions[] = {
        {NID_subject_alt_name, alternative},          {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"}, {NID_ext_key_usage, "serverAuth"},
        {NID_subject_key_identifier, "hash"},         {NID_authority_key_identifier, "keyid"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(extensions); i++)
        if (!certificate_add_extension(leaf, authority, extensions[i].id, extensions[i].value))
            return false;
    return true;
}

static X509 *make_leaf(const char *name)
{
    const char *common_name = strlen(name) <= COMMON_NAME_MAX_LENGTH ? name : "space gateway";
    g_autoptr(X509) leaf = certificate_new(common_name, leaf_key, authority);
    bool is_made = leaf && X509_set1_notBefore(leaf, X509_get0_notBefore(authority)) &&
                   X509_set1_notAfter(leaf, X509_get0_notAfter(authority)) &&
                   add_extensions(leaf, name) && X509_sign(leaf, authority_key, EVP_sha256());
    return is_made ? g_steal_pointer(&leaf) : NULL;
}

Progress certificates_use(SSL *ssl, const char *name, bool *has_waited, GError **error)
{
    Progress progress = have_authority(has_waited, error);
    if (progress != PROGRESS_DONE)
        return progress;
    X509 *leaf = g_tree_lookup(leaves, name);
    if (!leaf && (leaf = make_leaf(name))) {
        if (g_tree_nnodes(leaves) == MAX_CACHED)
            g_tree_remove_all(leaves);
        g_tree_insert(leaves, g_strdup(name), leaf);
    }
    return progress_of((leaf && SSL_use_cert_and_key(ssl, leaf, leaf_key, NULL, 1) &&
                        SSL_add1_chain_cert(ssl, authority)) ||
                       tls_fail(error, ERROR_INTERNAL, "cannot make a certificate"));
}
