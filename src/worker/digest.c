#include "worker/digest.h"

#include "base/id.h"

#include <openssl/sha.h>
#include <stdint.h>

char *digest_bytes(const void *data, size_t size)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    return hex_encode(SHA256(data, size, digest), sizeof digest);
}

char *digest_file(const char *path, GError **error)
{
    g_autoptr(GMappedFile) file = g_mapped_file_new(path, FALSE, error);
    return file ? digest_bytes(g_mapped_file_get_contents(file), g_mapped_file_get_length(file))
                : NULL;
}

bool digest_is_valid(const char *text)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    return hex_decode(text, digest, sizeof digest);
}
