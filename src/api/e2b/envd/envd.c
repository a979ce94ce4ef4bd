#include "api/e2b/envd/envd.h"

#include "api/e2b/envd/connect.h"
#include "api/e2b/monitoring.h"
#include "api/e2b/sandbox.h"
#include "base/cleanup.h"
#include "control/e2b/tokens.h"
#include "control/guest/command.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <string.h>

#define WRONG "invalid signature"
#define REST_AFTER_MISS 9 /* times as long as the search took */
#define TARGET_BYTES_MAX 16384
#define SEARCHES_MAX 256 /* that run or wait */

bool tokens_are_equal(const char *given, const char *expected)
{
    return given && strlen(given) == strlen(expected) &&
           CRYPTO_memcmp(given, expected, strlen(expected)) == 0;
}

/* ---- Signed URLs for /files. A signature is a hash of the request and the sandbox's envd token.
 */

typedef struct {
    char *path, *user, *signature, *expiration;
    const char *operation;
} SignedRequest;

static void signed_request_done(SignedRequest *claim)
{
    g_free(claim->path);
    g_free(claim->user);
    g_free(claim->signature);
    g_free(claim->expiration);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SignedRequest, signed_request_done)

static bool read_claim(const HttpHead *request, SignedRequest *claim, GError **error)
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

static bool is_signed_with(const E2bTokens *tokens, const void *data)
{
    const SignedRequest *claim = data;
    g_autofree char *text =
        g_strjoin(":", claim->path ? claim->path : "", claim->operation,
                  claim->user ? claim->user : "", tokens->envd, claim->expiration, NULL);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)text, strlen(text), digest);
    g_autofree char *encoded = g_base64_encode(digest, sizeof digest);
    g_autofree char *expected = g_strdup_printf("v1_%.*s", (int)strcspn(encoded, "="), encoded);
    return tokens_are_equal(claim->signature, expected);
}

/* A signature that is missing, wrong or expired is ERROR_UNAUTHORIZED. */
static bool signature_check(const HttpHead *request, const E2bSandbox *sandbox, GError **error)
{
    g_auto(SignedRequest) claim = {0};
    return read_claim(request, &claim, error) &&
           e2b_tokens_admit(sandbox->core->id, is_signed_with, &claim, ERROR_UNAUTHORIZED, WRONG,
                            error);
}

/* Anyone can ask for this, and it tries every sandbox's token. So one runs at a time, and a rest
 * after each miss holds strangers to a tenth of a CPU. */
static E2bSandbox *search(SignedRequest *claim, GError **error)
{
    static GMutex lock;
    SCOPE_LOCK(&lock);
    int64_t start = g_get_monotonic_time();
    g_autofree char *id = e2b_tokens_search(is_signed_with, claim, error);
    E2bSandbox *sandbox = id ? e2b_sandbox_load_by_core(id, error) : NULL;
    if (!sandbox)
        g_usleep((gulong)MIN((g_get_monotonic_time() - start) * REST_AFTER_MISS, SECONDS(1)));
    return sandbox;
}

/* Each that waits has one of the API's connections, and the rest are for those who have a key. */
static E2bSandbox *queue_search(SignedRequest *claim, GError **error)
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

E2bSandbox *envd_find_signed_sandbox(const HttpHead *request, GError **error)
{
    g_auto(SignedRequest) claim = {0};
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

/* ---- The routes. */

extern const ConnectMethod filesystem_methods[];
extern const ConnectMethod process_methods[];

static bool is_envd_token(const E2bTokens *tokens, const void *given)
{
    return tokens_are_equal(given, tokens->envd);
}

bool envd_check_token(const HttpHead *request, const E2bSandbox *sandbox, GError **error)
{
    return e2b_tokens_admit(sandbox->core->id, is_envd_token,
                            http_header_get(request, ENVD_TOKEN_HEADER), ERROR_UNAUTHORIZED,
                            "this needs the sandbox's token in " ENVD_TOKEN_HEADER, error);
}

static const ConnectMethod *find_method(const char *path)
{
    static const ConnectMethod *const services[] = {process_methods, filesystem_methods};
    for (size_t i = 0; i < G_N_ELEMENTS(services); i++)
        for (const ConnectMethod *method = services[i]; method->path; method++)
            if (g_str_equal(method->path, path))
                return method;
    return NULL;
}

/* The SDKs ask with no token, so this wakes nothing. It tells what a request would find. */
static bool report_health(HttpExchange *exchange, const E2bSandbox *sandbox, GError **error)
{
    const Sandbox *core = sandbox->core;
    bool would_wake =
        core->idle_policy.wakes_on_access && state_destination(core->state) <= STATE_SUSPENDED;
    if (!e2b_sandbox_is_running(sandbox) && !would_wake)
        return sandbox_fail_not_running(core, error);
    http_respond(exchange, 204, NULL, NULL, 0);
    return true;
}

json_t *envd_variables(const E2bSandbox *sandbox, GError **error)
{
    auto_json json_t *variables = command_environment(sandbox->core->id, error);
    return variables && json_object_update_new(variables,
                                               e2b_sandbox_identity_variables(sandbox, error)) == 0
               ? g_steal_pointer(&variables)
               : NULL;
}

static json_t *measure(const E2bSandbox *sandbox, GError **error)
{
    E2bUsage usage;
    if (!e2b_usage_measure(sandbox->core->id, &usage, error))
        return NULL;
    GuestMetrics now = usage.guest;
    return json_pack("{s:I, s:I, s:f, s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "ts",
                     (json_int_t)(clock_now() / SECONDS(1)), "cpu_count", (json_int_t)now.cpu_count,
                     "cpu_used_pct", usage.cpu_percent, "mem_total", (json_int_t)now.memory_total,
                     "mem_used", (json_int_t)usage.memory_used, "mem_cache",
                     (json_int_t)now.memory_cached, "mem_total_mib",
                     (json_int_t)(now.memory_total / MIB(1)), "mem_used_mib",
                     (json_int_t)(usage.memory_used / MIB(1)), "disk_used",
                     (json_int_t)now.disk_used, "disk_total", (json_int_t)now.disk_total);
}

/* Takes `body`. NULL returns false. */
static bool respond(HttpExchange *exchange, json_t *body)
{
    auto_json json_t *owned = body;
    if (owned)
        http_respond_json(exchange, 200, owned);
    return owned != NULL;
}

bool envd_serve(HttpExchange *exchange, const E2bSandbox *sandbox, GError **error)
{
    const HttpHead *request = exchange->request;
    g_autofree char *path = http_request_path(request);
    if (g_str_equal(path, "/health"))
        return report_health(exchange, sandbox, error);
    if (g_str_equal(path, "/files"))
        return (http_header_get(request, ENVD_TOKEN_HEADER)
                    ? envd_check_token(request, sandbox, error)
                    : signature_check(request, sandbox, error)) &&
               envd_serve_files(exchange, sandbox->core->id, error);
    if (!envd_check_token(request, sandbox, error))
        return false;
    bool is_get = g_str_equal(request->method, "GET");
    if (is_get && g_str_equal(path, "/envs"))
        return respond(exchange, envd_variables(sandbox, error));
    if (is_get && g_str_equal(path, "/metrics"))
        return respond(exchange, measure(sandbox, error));
    const ConnectMethod *method = g_str_equal(request->method, "POST") ? find_method(path) : NULL;
    if (method)
        return connect_serve(exchange, method, sandbox, error);
    error_set(error, ERROR_NOT_FOUND, "no such route");
    error_add_detail(error, "resource", "route");
    return false;
}
