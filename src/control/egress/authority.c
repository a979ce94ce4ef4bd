#include "control/egress/authority.h"

#include "base/id.h"
#include "control/egress/nss.h"
#include "control/seal/seal.h"
#include "http/certificate.h"
#include "http/tls.h"
#include "store/store.h"

#include <openssl/pem.h>

#define ROOT_ID "root"
#define ROOT_LIFETIME (HOURS(24) * 365 * 30)
#define INTERMEDIATE_LIFETIME (AUTHORITY_LEASE * 7)
#define BACKDATING_SECONDS 3600
#define POINT_SIZE 65

static X509 *root;
static EVP_PKEY *root_key;
static char *root_pem;
static GBytes *nss_database;

/* Without an issuer it is a root. */
static X509 *make_authority(const char *name, EVP_PKEY *key, X509 *issuer)
{
    g_autoptr(X509) made = certificate_new(name, key, issuer);
    X509 *signer = issuer ? issuer : made;
    bool is_made =
        made && X509_gmtime_adj(X509_getm_notBefore(made), -BACKDATING_SECONDS) &&
        X509_gmtime_adj(X509_getm_notAfter(made),
                        (issuer ? INTERMEDIATE_LIFETIME : ROOT_LIFETIME) / SECONDS(1)) &&
        certificate_add_extension(made, signer, NID_basic_constraints,
                                  issuer ? "critical,CA:TRUE,pathlen:0"
                                         : "critical,CA:TRUE,pathlen:1") &&
        certificate_add_extension(made, signer, NID_key_usage, "critical,keyCertSign,cRLSign") &&
        certificate_add_extension(made, signer, NID_subject_key_identifier, "hash") &&
        (!issuer ||
         (certificate_add_extension(made, signer, NID_authority_key_identifier, "keyid") &&
          certificate_add_extension(made, signer, NID_ext_key_usage, "serverAuth"))) &&
        X509_sign(made, issuer ? root_key : key, EVP_sha256());
    return is_made ? g_steal_pointer(&made) : NULL;
}

static char *text_of(BIO *memory)
{
    char *data = NULL;
    long size = BIO_get_mem_data(memory, &data);
    return g_strndup(data, (size_t)size);
}

/* Of replicas that start at once, one wins. */
static bool store_new_root(GError **error)
{
    g_autofree char *tag = random_hex(4);
    g_autofree char *name = g_strconcat("space egress root ", tag, NULL);
    g_autoptr(EVP_PKEY) key = EVP_EC_gen("P-256");
    g_autoptr(X509) certificate = key ? make_authority(name, key, NULL) : NULL;
    g_autoptr(BIO) public = BIO_new(BIO_s_mem());
    g_autoptr(BIO) private = BIO_new(BIO_s_mem());
    if (!certificate || !public || !private || !PEM_write_bio_X509(public, certificate) ||
        !PEM_write_bio_PrivateKey(private, key, NULL, NULL, 0, NULL, NULL))
        return tls_fail(error, ERROR_INTERNAL, "cannot make the root CA");
    g_autofree char *certificate_text = text_of(public);
    g_autofree char *key_text = text_of(private);
    auto_json json_t *secret = json_pack("{s:s}", "key", key_text);
    g_autofree char *sealed = seal_json(secret, ROOT_ID, error);
    return sealed && store_run(SQL("INSERT INTO authorities (id, certificate, key_sealed)"
                                   " VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
                                   SQL_TEXT(ROOT_ID), SQL_TEXT(certificate_text), SQL_TEXT(sealed)),
                               error);
}

json_t *authority_keep_keys(const char *id, const json_t *fresh, GError **error)
{
    g_autofree char *sealed = seal_json(fresh, id, error);
    if (!sealed)
        return NULL;
    auto_json json_t *row = store_row(SQL("INSERT INTO authorities (id, certificate, key_sealed)"
                                          " VALUES ($1, '', $2) ON CONFLICT (id) DO UPDATE"
                                          " SET certificate = '' RETURNING key_sealed",
                                          SQL_TEXT(id), SQL_TEXT(sealed)),
                                      error);
    return row ? unseal_json(json_get_string(row, "key_sealed"), id, error) : NULL;
}

static bool load_root(const json_t *row, GError **error)
{
    auto_json json_t *secret = unseal_json(json_get_string(row, "key_sealed"), ROOT_ID, error);
    if (!secret)
        return false;
    root_pem = g_strdup(json_get_string(row, "certificate"));
    g_autoptr(BIO) public = BIO_new_mem_buf(root_pem, -1);
    g_autoptr(BIO) private = BIO_new_mem_buf(json_get_string(secret, "key"), -1);
    root = PEM_read_bio_X509(public, NULL, NULL, NULL);
    root_key = PEM_read_bio_PrivateKey(private, NULL, NULL, NULL);
    if (!root || !root_key || !X509_check_private_key(root, root_key))
        return tls_fail(error, ERROR_INTERNAL, "the database has a damaged root CA");
    nss_database = nss_database_new(root, error);
    return nss_database != NULL;
}

static json_t *find_root(GError **error)
{
    return store_row(SQL("SELECT * FROM authorities WHERE id = $1", SQL_TEXT(ROOT_ID)), error);
}

bool authority_start(GError **error)
{
    auto_json json_t *stored = find_root(error);
    if (!stored || json_object_size(stored) > 0)
        return stored && load_root(stored, error);
    auto_json json_t *made = store_new_root(error) ? find_root(error) : NULL;
    return made && load_root(made, error);
}

const char *authority_pem(void)
{
    return root_pem;
}

X509 *authority_certificate(void)
{
    return root;
}

GBytes *authority_nss_database(void)
{
    return nss_database;
}

GBytes *authority_issue(const char *sandbox_id, GBytes *public_key, GError **error)
{
    size_t size = 0;
    const uint8_t *point = g_bytes_get_data(public_key, &size);
    g_autoptr(EVP_PKEY) key = EVP_PKEY_new();
    if (size != POINT_SIZE || !key || !EVP_PKEY_copy_parameters(key, root_key) ||
        !EVP_PKEY_set1_encoded_public_key(key, point, size)) {
        tls_fail(error, ERROR_INVALID, "the key is not a point of P-256");
        return NULL;
    }
    g_autoptr(X509) certificate = make_authority(sandbox_id, key, root);
    uint8_t *der = NULL;
    int der_size = certificate ? i2d_X509(certificate, &der) : -1;
    GBytes *issued = der_size > 0 ? g_bytes_new(der, (size_t)der_size) : NULL;
    OPENSSL_free(der);
    if (!issued)
        tls_fail(error, ERROR_INTERNAL, "cannot make the sandbox's certificate");
    return issued;
}
