#include "http/certificate.h"

#include "base/id.h"

X509 *certificate_new(const char *common_name, EVP_PKEY *key, const X509 *issuer)
{
    uint64_t serial = 0;
    random_bytes(&serial, sizeof serial);
    g_autoptr(X509) made = X509_new();
    bool is_made =
        made && X509_set_version(made, X509_VERSION_3) &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial | 1) &&
        X509_NAME_add_entry_by_NID(X509_get_subject_name(made), NID_commonName, MBSTRING_UTF8,
                                   (const uint8_t *)common_name, -1, -1, 0) &&
        X509_set_issuer_name(made, X509_get_subject_name(issuer ? issuer : made)) &&
        X509_set_pubkey(made, key);
    return is_made ? g_steal_pointer(&made) : NULL;
}

bool certificate_add_extension(X509 *certificate, X509 *issuer, int id, const char *value)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, id, value);
    bool is_added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return is_added;
}
