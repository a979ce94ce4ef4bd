#include "worker/digest.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/id.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdint.h>

#define READ_SIZE (256 << 10)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)

char *digest_bytes(const void *data, size_t size)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    return hex_encode(SHA256(data, size, digest), sizeof digest);
}

/* Not mapped, since a bad block would then end the worker with SIGBUS. */
char *digest_file(const char *path, GError **error)
{
    auto_fd int fd = file_open(path, O_RDONLY, 0, error);
    if (fd < 0)
        return NULL;
    g_autoptr(EVP_MD_CTX) sum = EVP_MD_CTX_new();
    g_autofree char *block = g_malloc(READ_SIZE);
    bool is_good = sum && EVP_DigestInit(sum, EVP_sha256());
    ssize_t count = 0;
    while (is_good && (count = read(fd, block, READ_SIZE)) > 0)
        is_good = EVP_DigestUpdate(sum, block, (size_t)count);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (is_good && count == 0 && EVP_DigestFinal(sum, digest, NULL))
        return hex_encode(digest, sizeof digest);
    error_set_errno(error, "cannot read %s", path);
    return NULL;
}

bool digest_is_valid(const char *text)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    return hex_decode(text, digest, sizeof digest);
}
