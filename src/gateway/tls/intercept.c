#include "gateway/tls/intercept.h"

#include "gateway/net/fiber.h"
#include "gateway/tls/certificates.h"
#include "gateway/tls/trust.h"

#define HANDSHAKE_TIMEOUT SECONDS(20)

/* Both contexts wait for their first use, so a gateway that sees no TLS never starts OpenSSL. */
static void *make_server_context(G_GNUC_UNUSED void *unused)
{
    return tls_server_context_new(NULL, NULL, NULL);
}

static void *make_client_context(G_GNUC_UNUSED void *unused)
{
    SSL_CTX *context = tls_client_context_new(NULL, NULL);
    if (context)
        SSL_CTX_set_cert_verify_callback(context, trust_verify, NULL);
    return context;
}

bool intercept_accept(Flow *flow, GError **error)
{
    static GOnce context = G_ONCE_INIT;
    g_autoptr(SSL) ssl = SSL_new(g_once(&context, make_server_context, NULL));
    if (!ssl)
        return tls_fail(error, ERROR_INTERNAL, "cannot start TLS");
    SSL_set_accept_state(ssl);
    return certificates_use(ssl, flow->route.name, error) &&
           tls_handshake(flow->guest, ssl, deadline_in(HANDSHAKE_TIMEOUT), error);
}

static bool verify_upstream(void *data, GError **error)
{
    static GOnce context = G_ONCE_INIT;
    Flow *flow = data;
    return tls_connect(flow->upstream, g_once(&context, make_client_context, NULL),
                       flow->route.name, deadline_in(HANDSHAKE_TIMEOUT), error);
}

bool intercept_connect(Flow *flow, GError **error)
{
    if (!flow_connect(flow, error))
        return false;
    if (flow->is_upstream_verified)
        return true;
    g_autoptr(GError) cause = NULL;
    flow->is_upstream_verified = fiber_run_aside(verify_upstream, flow, &cause);
    if (flow->is_upstream_verified)
        return true;
    flow_record_failure(flow, "upstream_handshake_failed", cause);
    flow_disconnect(flow);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}
