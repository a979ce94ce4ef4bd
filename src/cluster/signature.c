#include "cluster/signature.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdint.h>
#include <string.h>

#define ALGORITHM "AWS4-HMAC-SHA256"

/* The key is derived from the secret through each part of the scope in turn. */
static char *sign(const char *secret_key, const char *scope, const char *text)
{
    g_autofree char *first_key = g_strconcat("AWS4", secret_key, NULL);
    g_auto(GStrv) parts = g_strsplit(scope, "/", -1);
    uint8_t key[SHA256_DIGEST_LENGTH];
    HMAC(EVP_sha256(), first_key, (int)strlen(first_key), (const uint8_t *)parts[0],
         strlen(parts[0]), key, NULL);
    for (char **part = parts + 1; *part; part++)
        HMAC(EVP_sha256(), key, sizeof key, (const uint8_t *)*part, strlen(*part), key, NULL);
    return g_compute_hmac_for_string(G_CHECKSUM_SHA256, key, sizeof key, text, -1);
}

char *signature_header(const SignedRequest *request)
{
    g_autoptr(GString) names = g_string_new(NULL);
    for (const char *const *line = request->headers; *line; line++)
        g_string_append_printf(names, "%s%.*s", names->len ? ";" : "", (int)strcspn(*line, ":"),
                               *line);
    g_autofree char *headers = g_strjoinv("\n", (char **)request->headers);
    g_autofree char *canonical =
        g_strjoin("\n", request->method, request->path, request->query ?: "", headers, "",
                  names->str, request->body_digest, NULL);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, canonical, -1);
    g_autofree char *scope =
        g_strdup_printf("%.8s/%s/s3/aws4_request", request->time, request->region);
    g_autofree char *text = g_strjoin("\n", ALGORITHM, request->time, scope, digest, NULL);
    g_autofree char *signature = sign(request->secret_key, scope, text);
    return g_strdup_printf("Authorization: " ALGORITHM
                           " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                           request->access_key, scope, names->str, signature);
}
