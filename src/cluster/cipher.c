#include "cluster/cipher.h"

#include "base/id.h"
#include "cluster/bucket.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <zstd.h>

#define SALT_SIZE 16
#define TAG_SIZE 16
#define LEVEL 1
#define OPEN_SIZE_MAX (1U << 30)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_CIPHER_CTX, EVP_CIPHER_CTX_free)

/* One key could not safely take a random nonce for each of a fleet's chunks. */
static bool crypt_piece(const uint8_t *key, GBytes *label, const uint8_t *salt, const uint8_t *from,
                        uint8_t *to, size_t size, uint8_t *tag, bool seals)
{
    static const uint8_t nonce[12];
    uint8_t own_key[DATA_KEY_SIZE];
    int count = 0;
    g_autoptr(EVP_CIPHER_CTX) cipher = EVP_CIPHER_CTX_new();
    return cipher && HMAC(EVP_sha256(), key, DATA_KEY_SIZE, salt, SALT_SIZE, own_key, NULL) &&
           EVP_CipherInit(cipher, EVP_aes_256_gcm(), own_key, nonce, seals) &&
           EVP_CipherUpdate(cipher, NULL, &count, g_bytes_get_data(label, NULL),
                            (int)g_bytes_get_size(label)) &&
           EVP_CipherUpdate(cipher, to, &count, from, (int)size) &&
           (seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_SIZE, tag)) &&
           EVP_CipherFinal(cipher, to + count, &count) &&
           (!seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG_SIZE, tag));
}

GByteArray *cipher_seal(const uint8_t *key, GBytes *label, const void *data, size_t size)
{
    size_t room = ZSTD_compressBound(size);
    uint8_t *sealed = g_malloc(SALT_SIZE + room + TAG_SIZE);
    uint8_t *body = sealed + SALT_SIZE;
    random_bytes(sealed, SALT_SIZE);
    size_t count = ZSTD_compress(body, room, data, size, LEVEL);
    if (ZSTD_isError(count) ||
        !crypt_piece(key, label, sealed, body, body, count, body + count, true))
        g_error("out of memory");
    return g_byte_array_new_take(sealed, SALT_SIZE + count + TAG_SIZE);
}

GByteArray *cipher_open(const uint8_t *key, GBytes *label, const uint8_t *sealed, size_t size,
                        GError **error)
{
    size_t count = size - MIN(size, SALT_SIZE + TAG_SIZE);
    g_autofree uint8_t *packed = g_malloc(count);
    unsigned long long open_size = ZSTD_CONTENTSIZE_ERROR;
    if (count > 0 && crypt_piece(key, label, sealed, sealed + SALT_SIZE, packed, count,
                                 (uint8_t *)sealed + SALT_SIZE + count, false))
        open_size = ZSTD_getFrameContentSize(packed, count);
    g_autofree uint8_t *data = open_size <= OPEN_SIZE_MAX ? g_malloc(open_size) : NULL;
    if (data && ZSTD_decompress(data, open_size, packed, count) == open_size)
        return g_byte_array_new_take(g_steal_pointer(&data), open_size);
    error_set(error, ERROR_PRECONDITION, "data in the bucket is damaged: it fails its checksum");
    return NULL;
}
