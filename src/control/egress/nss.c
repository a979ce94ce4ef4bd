/* NSS keeps PKCS #11 objects in one SQLite table, with a column for each attribute: "a" and its
 * number in hex. Values are blobs, and numbers in them are big-endian. */
#include "control/egress/nss.h"

#include <openssl/x509.h>
#include <sqlite3.h>

/* Older versions of NSS fail on a missing column; newer ones add what they lack. */
static const uint32_t attribute_ranges[][2] = {
    {0x0, 0x3},
    {0x10, 0x12},
    {0x80, 0x8b},
    {0x90, 0x90},
    {0x100, 0x10c},
    {0x110, 0x111},
    {0x120, 0x134},
    {0x160, 0x166},
    {0x170, 0x170},
    {0x180, 0x181},
    {0x200, 0x202},
    {0x210, 0x210},
    {0x300, 0x302},
    {0x400, 0x406},
    {0x480, 0x482},
    {0x500, 0x503},
    {0x40000211, 0x40000212},
    {0x80000001, 0x80000001},
    {0xce534351, 0xce534358},
    {0xce534364, 0xce534369},
    {0xce534373, 0xce534374},
    {0xce536351, 0xce536360},
    {0xce5363b4, 0xce5363b5},
    {0xd5a0db00, 0xd5a0db00},
};

/* Both have a class, a label, an issuer (?1) and a serial number (?2), and are public and stored.
 */
#define INSERT_OBJECT "INSERT INTO nssPublic (id, a0, a1, a2, a170, a3, a81, a82, "
#define COMMON_VALUES "x'01', x'00', x'01', CAST('space egress' AS BLOB), ?1, ?2, "

static const char *const insertions[] = {
    /* The X.509 certificate, with its subject and its value (?3). */
    INSERT_OBJECT "a80, a101, a11) VALUES (1, x'00000001', " COMMON_VALUES "x'00000000', ?1, ?3)",
    /* Its trust: a delegator for servers and for nothing else, by its SHA-1 (?3). */
    INSERT_OBJECT "ace536358, ace536359, ace53635a, ace53635b, ace536360, ace5363b4)"
                  " VALUES (2, x'ce534353', " COMMON_VALUES
                  "x'ce534352', x'ce534353', x'ce534353', x'ce534353', x'00', ?3)",
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3, sqlite3_close)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3_stmt, sqlite3_finalize)

static bool make_table(sqlite3 *database)
{
    g_autoptr(GString) script = g_string_new(
        "PRAGMA page_size = 1024; CREATE TABLE nssPublic (id PRIMARY KEY UNIQUE ON CONFLICT ABORT");
    for (size_t i = 0; i < G_N_ELEMENTS(attribute_ranges); i++)
        for (uint32_t number = attribute_ranges[i][0]; number <= attribute_ranges[i][1]; number++)
            g_string_append_printf(script, ", a%x", number);
    g_string_append_c(script, ')');
    return sqlite3_exec(database, script->str, NULL, NULL, NULL) == SQLITE_OK;
}

static void free_der(void *der)
{
    OPENSSL_free(der);
}

static bool insert(sqlite3 *database, const char *sql, X509 *root, const uint8_t *value, int size)
{
    g_autoptr(sqlite3_stmt) statement = NULL;
    if (sqlite3_prepare_v2(database, sql, -1, &statement, NULL) != SQLITE_OK)
        return false;
    uint8_t *name = NULL;
    uint8_t *serial = NULL;
    int name_size = i2d_X509_NAME(X509_get_subject_name(root), &name);
    int serial_size = i2d_ASN1_INTEGER(X509_get0_serialNumber(root), &serial);
    sqlite3_bind_blob(statement, 1, name, name_size, free_der);
    sqlite3_bind_blob(statement, 2, serial, serial_size, free_der);
    sqlite3_bind_blob(statement, 3, value, size, SQLITE_STATIC);
    return name && serial && sqlite3_step(statement) == SQLITE_DONE;
}

GBytes *nss_database_new(X509 *root, GError **error)
{
    uint8_t *der = NULL;
    int der_size = i2d_X509(root, &der);
    uint8_t digest[SHA_DIGEST_LENGTH];
    g_autoptr(sqlite3) database = NULL;
    bool is_filled = der && X509_digest(root, EVP_sha1(), digest, NULL) &&
                     sqlite3_open(":memory:", &database) == SQLITE_OK && make_table(database) &&
                     insert(database, insertions[0], root, der, der_size) &&
                     insert(database, insertions[1], root, digest, sizeof digest);
    free_der(der);
    sqlite3_int64 size = 0;
    uint8_t *bytes = is_filled ? sqlite3_serialize(database, "main", &size, 0) : NULL;
    if (!bytes)
        error_set(error, ERROR_INTERNAL, "cannot make an NSS database");
    return bytes ? g_bytes_new_with_free_func(bytes, (size_t)size, sqlite3_free, bytes) : NULL;
}
