#include "api/e2b/envd/signature.h"

#include "api/e2b/envd/envd.h"
#include "base/cleanup.h"

#include <openssl/sha.h>
#include <string.h>

#define WRONG "invalid signature"
#define REST_AFTER_MISS 9 /* times as long as the search took */
#define TARGET_BYTES_MAX 16384
#define SEARCHES_MAX 256 /* that run or wait */

typedef struct {
    char *path, *user, *signature, *expiration;
    const char *operation;
} Claim;

static void claim_done(Claim *claim)
{
    g_free(claim->path);
    g_free(claim->user);
    g_free(claim->signature);
    g_free(claim->expiration);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Claim, claim_done)

static bool read_claim(const HttpHead *request, Claim *claim, GError **error)
{
    claim->operation = g_str_equal(request->method, "POST") ? "write" : "read";
    if (!http_request_query(request, "path", &claim->path, error) ||
        !http_request_query(request, "username", &claim->user, error) ||
        !http_request_query(request, "signature", &claim->signature, error) ||
        !http_request_query(request, "signature_expiration", &claim->expiration, error))
        return false;
    if (!claim->signature)
        return fail(error, ERROR_UNAUTHORIZED, "this needs the sandbox's token, or a signature");
    gint64 seconds = INT64_MAX;
    /* A search hashes these once for each sandbox. */
    if (strlen(request->target) > TARGET_BYTES_MAX)
        return fail(error, ERROR_INVALID, "a signed URL has at most %d bytes", TARGET_BYTES_MAX);
    /* A colon in either could move the borders between the signed parts. */
    if ((claim->user && strchr(claim->user, ':')) ||
        (claim->expiration &&
         !g_ascii_string_to_signed(claim->expiration, 10, INT64_MIN, INT64_MAX, &seconds, NULL)))
        return fail(error, ERROR_UNAUTHORIZED, WRONG);
    return seconds >= clock_now() / SECONDS(1) ||
           fail(error, ERROR_UNAUTHORIZED, "signature is already expired");
}

static bool is_signed_with(const char *token, void *data)
{
    const Claim *claim = data;
    g_autofree char *text =
        g_strjoin(":", claim->path ? claim->path : "", claim->operation,
                  claim->user ? claim->user : "", token, claim->expiration, NULL);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)text, strlen(text), digest);
    g_autofree char *encoded = g_base64_encode(digest, sizeof digest);
    g_autofree char *expected = g_strdup_printf("v1_%.*s", (int)strcspn(encoded, "="), encoded);
    return tokens_are_equal(claim->signature, expected);
}

bool signature_check(const HttpHead *request, const E2bSandbox *sandbox, GError **error)
{
    g_auto(Claim) claim = {0};
    return read_claim(request, &claim, error) &&
           (is_signed_with(sandbox->envd_token, &claim) || fail(error, ERROR_UNAUTHORIZED, WRONG));
}

/* Anyone can ask for this, and it tries every sandbox's token. So one runs at a time, and a rest
 * after each miss holds strangers to a tenth of a CPU. */
static E2bSandbox *search(Claim *claim, GError **error)
{
    static GMutex lock;
    SCOPE_LOCK(&lock);
    int64_t start = g_get_monotonic_time();
    E2bSandbox *sandbox = e2b_sandbox_search(is_signed_with, claim, error);
    if (!sandbox)
        g_usleep((gulong)MIN((g_get_monotonic_time() - start) * REST_AFTER_MISS, SECONDS(1)));
    return sandbox;
}

/* Each that waits has one of the API's connections, and the rest are for those who have a key. */
static E2bSandbox *queue_search(Claim *claim, GError **error)
{
    static int searches;
    E2bSandbox *sandbox = NULL;
    if (g_atomic_int_add(&searches, 1) < SEARCHES_MAX)
        sandbox = search(claim, error);
    else
        error_set(error, ERROR_RATE_LIMITED, "%d signed URLs wait to be checked", SEARCHES_MAX);
    g_atomic_int_add(&searches, -1);
    return sandbox;
}

E2bSandbox *signature_find_sandbox(const HttpHead *request, GError **error)
{
    g_auto(Claim) claim = {0};
    if (!read_claim(request, &claim, error))
        return NULL;
    g_autoptr(GError) cause = NULL;
    E2bSandbox *sandbox = queue_search(&claim, &cause);
    if (error_is(cause, ERROR_NOT_FOUND))
        error_set(error, ERROR_UNAUTHORIZED, WRONG);
    else if (cause)
        g_propagate_error(error, g_steal_pointer(&cause));
    return sandbox;
}
