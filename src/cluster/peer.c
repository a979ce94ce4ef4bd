#include "cluster/peer.h"

#include "base/id.h"
#include "base/socket.h"
#include "cluster/settings.h"
#include "http/certificate.h"
#include "http/tls.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/pem.h>
#include <string.h>

#define CONNECT_TIMEOUT SECONDS(3)
#define HANDSHAKE_TIMEOUT SECONDS(10)
#define HANDSHAKES_MAX 1024
/* A peer that is silent for this long is gone. */
#define SILENCE_SECONDS 15
#define PROBE_SECONDS 5

static SSL_CTX *context;
static char own_fingerprint[FINGERPRINT_SIZE];
static PeerHandler handler;
static _Atomic int handshake_count;

char *peer_make_identity(GError **error)
{
    g_autoptr(EVP_PKEY) key = EVP_EC_gen("P-256");
    g_autoptr(X509) made = key ? certificate_new("space", key, NULL) : NULL;
    g_autoptr(BIO) pem = BIO_new(BIO_s_mem());
    if (!made || !pem || !X509_gmtime_adj(X509_getm_notBefore(made), 0) ||
        !ASN1_TIME_set_string(X509_getm_notAfter(made), "99991231235959Z") ||
        !X509_sign(made, key, EVP_sha256()) || !PEM_write_bio_X509(pem, made) ||
        !PEM_write_bio_PrivateKey(pem, key, NULL, NULL, 0, NULL, NULL)) {
        tls_fail(error, ERROR_INTERNAL, "cannot make a key");
        return NULL;
    }
    char *text = NULL;
    long size = BIO_get_mem_data(pem, &text);
    return g_strndup(text, (size_t)size);
}

static bool take_fingerprint(const X509 *certificate, char *ret, GError **error)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!certificate || !X509_digest(certificate, EVP_sha256(), digest, NULL))
        return tls_fail(error, ERROR_PROTOCOL, "no certificate");
    g_autofree char *text = hex_encode(digest, sizeof digest);
    g_strlcpy(ret, text, FINGERPRINT_SIZE);
    return true;
}

/* The handshake still proves that the peer has the certificate's key. */
static int leave_to_fingerprint(G_GNUC_UNUSED X509_STORE_CTX *chain, G_GNUC_UNUSED void *data)
{
    return 1;
}

bool peer_use_identity(const char *pem, GError **error)
{
    g_autoptr(BIO) text = BIO_new_mem_buf(pem, -1);
    g_autoptr(X509) certificate = PEM_read_bio_X509(text, NULL, NULL, NULL);
    g_autoptr(EVP_PKEY) key = PEM_read_bio_PrivateKey(text, NULL, NULL, "");
    context = SSL_CTX_new(TLS_method());
    if (!certificate || !key || !context ||
        !SSL_CTX_use_cert_and_key(context, certificate, key, NULL, 1))
        return tls_fail(error, ERROR_INVALID, "the cluster key is damaged");
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_cert_verify_callback(context, leave_to_fingerprint, NULL);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    return take_fingerprint(certificate, own_fingerprint, error);
}

static void set_option(Stream *connection, int level, int option, int value)
{
    setsockopt(stream_fd(connection), level, option, &value, sizeof value);
}

void peer_allow_stalls(Stream *connection)
{
    set_option(connection, IPPROTO_TCP, TCP_USER_TIMEOUT, 0);
}

static bool shake_hands(Stream *connection, void (*set_side)(SSL *), char *ret_fingerprint,
                        GError **error)
{
    socket_keep_alive(stream_fd(connection), PROBE_SECONDS, PROBE_SECONDS);
    set_option(connection, IPPROTO_TCP, TCP_KEEPCNT, SILENCE_SECONDS / PROBE_SECONDS - 1);
    set_option(connection, IPPROTO_TCP, TCP_USER_TIMEOUT, SILENCE_SECONDS * 1000);
    set_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
    g_autoptr(SSL) ssl = SSL_new(context);
    if (!ssl)
        return tls_fail(error, ERROR_INTERNAL, "cannot start TLS");
    set_side(ssl);
    return tls_handshake(connection, ssl, deadline_in(HANDSHAKE_TIMEOUT), error) &&
           take_fingerprint(SSL_get0_peer_certificate(ssl), ret_fingerprint, error);
}

static Stream *connect_tcp(const char *address, GError **error)
{
    int port = 0;
    g_autofree char *host = socket_address_split(address, &port);
    if (!host)
        error_set(error, ERROR_UNAVAILABLE, "it is not a HOST:PORT");
    int fd = host ? socket_connect_host(host, port, DEADLINE_NEVER, CONNECT_TIMEOUT, error) : -1;
    return fd < 0 ? NULL : stream_new(fd);
}

Stream *peer_connect(const char *address, char ret_fingerprint[FINGERPRINT_SIZE], GError **error)
{
    g_autoptr(Stream) connection = connect_tcp(address, error);
    if (connection && shake_hands(connection, SSL_set_connect_state, ret_fingerprint, error))
        return g_steal_pointer(&connection);
    error_prefix(error, "%s", address);
    return NULL;
}

static void serve_peer(Stream *connection, G_GNUC_UNUSED void *data)
{
    char fingerprint[FINGERPRINT_SIZE];
    bool is_known = ++handshake_count <= HANDSHAKES_MAX &&
                    shake_hands(connection, SSL_set_accept_state, fingerprint, NULL);
    handshake_count--;
    if (is_known)
        handler(connection, fingerprint);
}

bool peer_serve(int listener, PeerHandler serve, GError **error)
{
    handler = serve;
    return socket_serve(listener, serve_peer, NULL, error);
}

static char *prove(const char *role, const char *prover, const char *verifier)
{
    g_autofree char *token = g_strstrip(g_strdup(cluster_settings.join_token));
    g_autofree char *claim = g_strjoin(" ", role, prover, verifier, NULL);
    return g_compute_hmac_for_string(G_CHECKSUM_SHA256, (const guchar *)token, strlen(token), claim,
                                     -1);
}

char *peer_proof(const char *role, const char *fingerprint)
{
    return prove(role, own_fingerprint, fingerprint);
}

bool peer_check_proof(const char *proof, const char *role, const char *fingerprint, GError **error)
{
    g_autofree char *right = prove(role, fingerprint, own_fingerprint);
    return (proof && strlen(proof) == strlen(right) &&
            CRYPTO_memcmp(proof, right, strlen(right)) == 0) ||
           fail(error, ERROR_UNAUTHORIZED, "the worker and the api have different join tokens");
}
