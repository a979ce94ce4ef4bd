#include "gateway/tls/intercept.h"

#include "gateway/tls/certificates.h"

#include <poll.h>
#include <string.h>

#define HANDSHAKE_TIMEOUT SECONDS(20)

static const char protocols[] = "\x02h2\x08http/1.1";

static AlpnProtocol agreed_protocol(const Handshake *handshake)
{
    const unsigned char *name = NULL;
    unsigned size = 0;
    SSL_get0_alpn_selected(handshake->ssl, &name, &size);
    if (size == 0)
        return ALPN_NONE;
    return size == 2 && memcmp(name, "h2", size) == 0 ? ALPN_HTTP2 : ALPN_HTTP1;
}

void handshake_clear(Handshake *handshake)
{
    SSL_free(handshake->ssl);
    trust_query_clear(&handshake->trust);
    *handshake = (Handshake){0};
}

static void begin(Handshake *handshake, Transport *transport)
{
    handshake->deadline = deadline_in(HANDSHAKE_TIMEOUT);
    SSL_set_app_data(handshake->ssl, &handshake->trust);
    tls_start(transport->stream, handshake->ssl);
    transport->is_readable = true;
}

static Progress step(Handshake *handshake, Transport *transport, GError **error)
{
    if (task_is_past(transport->task, handshake->deadline))
        return progress_of(fail(error, ERROR_TIMEOUT, "the TLS handshake timed out"));
    if (handshake->trust.subject) {
        Progress progress = trust_fetch(&handshake->trust, transport->task, error);
        if (progress != PROGRESS_DONE)
            return progress;
        transport->is_readable = true;
    }
    if (!transport_take_readable(transport))
        return PROGRESS_WAITING;
    short wait = 0;
    if (!tls_try_handshake(handshake->ssl, &wait, error))
        return PROGRESS_FAILED;
    if (wait != POLLIN)
        transport_note_use(transport, wait);
    handshake->is_done = SSL_is_init_finished(handshake->ssl) && !wait;
    handshake->protocol = agreed_protocol(handshake);
    return handshake->is_done ? PROGRESS_DONE : PROGRESS_WAITING;
}

/* Both contexts wait for their first use, so a gateway that sees no TLS never starts OpenSSL. */
Progress intercept_accept(Flow *flow, Handshake *handshake, GError **error)
{
    static SSL_CTX *context;
    if (!context && !(context = tls_server_context_new(NULL, NULL, error)))
        return PROGRESS_FAILED;
    tls_server_speaks(context, protocols);
    if (!handshake->ssl && !(handshake->ssl = tls_server_new(context, error)))
        return PROGRESS_FAILED;
    if (!handshake->deadline) {
        Progress progress =
            certificates_use(handshake->ssl, flow->route.name, &handshake->has_waited, error);
        if (progress != PROGRESS_DONE)
            return progress;
        begin(handshake, flow->guest);
    }
    return step(handshake, flow->guest, error);
}

static Progress verify_upstream(Upstream *upstream, Handshake *handshake, GError **error)
{
    static SSL_CTX *context;
    if (!context && !(context = tls_client_context_new(NULL, error)))
        return PROGRESS_FAILED;
    if (!handshake->ssl) {
        SSL_CTX_set_cert_verify_callback(context, trust_verify, NULL);
        handshake->ssl = tls_client_new(context, upstream->flow->route.name, error);
        if (!handshake->ssl)
            return PROGRESS_FAILED;
        if (handshake->offers_http2)
            SSL_set_alpn_protos(handshake->ssl, (const uint8_t *)protocols, sizeof protocols - 1);
        begin(handshake, upstream->transport);
    }
    return step(handshake, upstream->transport, error);
}

Progress intercept_connect(Upstream *upstream, Handshake *handshake, GError **error)
{
    Progress progress = upstream_connect(upstream, error);
    if (progress != PROGRESS_DONE || handshake->is_done)
        return progress;
    g_autoptr(GError) cause = NULL;
    progress = verify_upstream(upstream, handshake, &cause);
    if (cause) {
        flow_record_failure(upstream->flow, upstream, "upstream_handshake_failed", cause->message);
        g_propagate_error(error, g_steal_pointer(&cause));
    }
    return progress;
}
