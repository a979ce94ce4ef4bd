#include "http/tls.h"

#include "base/cleanup.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

/* Several records for each system call. Buffers are released while a connection is idle. */
#define READ_AHEAD_SIZE 65536

typedef struct {
    GMutex lock;
    SSL *ssl;
    int fd;
    GString *early;  /* bytes that were read before the handshake */
    bool is_starved; /* what OpenSSL holds is less than a record */
    bool has_ended;  /* the socket gave its last byte */
    GError *failure; /* of reading, held back behind the bytes that came before it */
} Tls;

bool tls_fail(GError **error, ErrorCode code, const char *context)
{
    unsigned long first = ERR_peek_error();
    const char *reason = ERR_SYSTEM_ERROR(first) ? g_strerror(ERR_GET_REASON(first))
                                                 : ERR_reason_error_string(first);
    error_set(error, code, "%s: %s", context, reason ? reason : "the connection broke");
    ERR_clear_error();
    return false;
}

/* OpenSSL's own socket BIO would raise SIGPIPE, and knows nothing of the early bytes. */
static int bio_read(BIO *bio, char *buffer, int size)
{
    Tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    if (tls->early->len > 0) {
        size_t count = MIN((size_t)size, tls->early->len);
        memcpy(buffer, tls->early->str, count);
        g_string_erase(tls->early, 0, (gssize)count);
        return (int)count;
    }
    ssize_t count = recv(tls->fd, buffer, (size_t)size, MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        BIO_set_retry_read(bio);
    tls->has_ended = count == 0;
    return (int)count;
}

static int bio_write(BIO *bio, const char *data, int size)
{
    const Tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    ssize_t count = send(tls->fd, data, (size_t)size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        BIO_set_retry_write(bio);
    return (int)count;
}

static long bio_control(BIO *bio, int command, G_GNUC_UNUSED long number,
                        G_GNUC_UNUSED void *pointer)
{
    const Tls *tls = BIO_get_data(bio);
    return command == BIO_CTRL_FLUSH || (command == BIO_CTRL_EOF && tls->has_ended);
}

static void *make_bio_method(G_GNUC_UNUSED void *unused)
{
    BIO_METHOD *method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "stream");
    BIO_meth_set_read(method, bio_read);
    BIO_meth_set_write(method, bio_write);
    BIO_meth_set_ctrl(method, bio_control);
    return method;
}

/* The events that a call which did not succeed waits for; 0 if it failed for good. */
static short events_wanted(int reason)
{
    if (reason == SSL_ERROR_WANT_READ)
        return POLLIN;
    return reason == SSL_ERROR_WANT_WRITE ? POLLOUT : 0;
}

static ssize_t layer_read(void *layer, void *buffer, size_t size, short *ret_wait, GError **error)
{
    Tls *tls = layer;
    SCOPE_LOCK(&tls->lock);
    size_t total = 0, count = 0;
    int reason = SSL_ERROR_NONE;
    while (!tls->failure && total < size && (total == 0 || SSL_has_pending(tls->ssl))) {
        if (!SSL_read_ex(tls->ssl, (char *)buffer + total, size - total, &count)) {
            reason = SSL_get_error(tls->ssl, 0);
            break;
        }
        total += count;
    }
    tls->is_starved = reason == SSL_ERROR_WANT_READ;
    if (reason == SSL_ERROR_SSL || reason == SSL_ERROR_SYSCALL)
        tls_fail(&tls->failure, ERROR_CLOSED, "TLS");
    if (total > 0 || reason == SSL_ERROR_ZERO_RETURN)
        return (ssize_t)total;
    *ret_wait = events_wanted(reason);
    if (!*ret_wait)
        error_set(error, ERROR_CLOSED, "%s", tls->failure ? tls->failure->message : "TLS broke");
    return -1;
}

static ssize_t layer_write(void *layer, const void *data, size_t size, short *ret_wait,
                           GError **error)
{
    Tls *tls = layer;
    SCOPE_LOCK(&tls->lock);
    size_t count = 0;
    if (SSL_write_ex(tls->ssl, data, size, &count))
        return (ssize_t)count;
    *ret_wait = events_wanted(SSL_get_error(tls->ssl, 0));
    if (!*ret_wait)
        tls_fail(error, ERROR_CLOSED, "TLS");
    return -1;
}

static bool layer_has_pending(void *layer)
{
    Tls *tls = layer;
    SCOPE_LOCK(&tls->lock);
    return tls->failure || tls->early->len > 0 ||
           (SSL_get_shutdown(tls->ssl) & SSL_RECEIVED_SHUTDOWN) ||
           (!tls->is_starved && SSL_has_pending(tls->ssl));
}

static void layer_end_writing(void *layer)
{
    Tls *tls = layer;
    SCOPE_LOCK(&tls->lock);
    if (!(SSL_get_shutdown(tls->ssl) & SSL_SENT_SHUTDOWN))
        SSL_shutdown(tls->ssl);
    ERR_clear_error();
}

static void layer_free(void *layer)
{
    Tls *tls = layer;
    /* Without this, OpenSSL would bar the session from being resumed. */
    SSL_set_shutdown(tls->ssl, SSL_SENT_SHUTDOWN);
    SSL_set_bio(tls->ssl, NULL, NULL);
    SSL_free(tls->ssl);
    g_string_free(tls->early, true);
    g_clear_error(&tls->failure);
    g_mutex_clear(&tls->lock);
    g_free(tls);
}

void tls_start(Stream *stream, SSL *ssl)
{
    static const StreamLayer operations = {layer_read, layer_write, layer_has_pending,
                                           layer_end_writing, layer_free};
    static GOnce bio_method = G_ONCE_INIT;
    Tls *tls = g_new(Tls, 1);
    *tls = (Tls){.ssl = ssl, .fd = stream_fd(stream), .early = g_string_new(NULL)};
    g_mutex_init(&tls->lock);
    while (stream_has_pending(stream)) {
        char buffer[4096];
        g_string_append_len(tls->early, buffer,
                            stream_read(stream, buffer, sizeof buffer, 0, NULL));
    }
    BIO *bio = BIO_new(g_once(&bio_method, make_bio_method, NULL));
    BIO_set_data(bio, tls);
    SSL_up_ref(ssl);
    SSL_set_bio(ssl, bio, bio);
    SSL_set_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    stream_set_layer(stream, &operations, tls);
}

static bool fail_handshake(const SSL *ssl, GError **error)
{
    long verdict = SSL_get_verify_result(ssl);
    if (verdict == X509_V_OK)
        return tls_fail(error, ERROR_PROTOCOL, "the TLS handshake failed");
    ERR_clear_error();
    return fail(error, ERROR_PROTOCOL, "the peer's certificate does not verify: %s",
                X509_verify_cert_error_string(verdict));
}

bool tls_try_handshake(SSL *ssl, short *ret_wait, GError **error)
{
    ERR_clear_error();
    int reason = SSL_get_error(ssl, SSL_do_handshake(ssl));
    *ret_wait = events_wanted(reason);
    return *ret_wait || reason == SSL_ERROR_NONE || reason == SSL_ERROR_WANT_RETRY_VERIFY ||
           fail_handshake(ssl, error);
}

bool tls_handshake(Stream *stream, SSL *ssl, Deadline deadline, GError **error)
{
    tls_start(stream, ssl);
    short wait = 0;
    while (tls_try_handshake(ssl, &wait, error)) {
        if (!wait)
            return true;
        if (deadline_wait_fd(deadline, stream_fd(stream), wait) <= 0)
            return fail(error, ERROR_TIMEOUT, "the TLS handshake timed out");
    }
    return false;
}

SSL *tls_server_new(SSL_CTX *context, GError **error)
{
    SSL *ssl = SSL_new(context);
    if (ssl)
        SSL_set_accept_state(ssl);
    else
        tls_fail(error, ERROR_INTERNAL, "cannot start TLS");
    return ssl;
}

bool tls_accept(Stream *stream, SSL_CTX *context, Deadline deadline, GError **error)
{
    g_autoptr(SSL) ssl = tls_server_new(context, error);
    return ssl && tls_handshake(stream, ssl, deadline, error);
}

static bool expect_host(SSL *ssl, const char *host)
{
    if (g_hostname_is_ip_address(host))
        return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host);
    SSL_set_hostflags(ssl,
                      X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    /* To OpenSSL, an empty name means any host, and a leading dot any subdomain. */
    return host[0] && host[0] != '.' && SSL_set1_host(ssl, host) &&
           SSL_set_tlsext_host_name(ssl, host);
}

SSL *tls_client_new(SSL_CTX *context, const char *host, GError **error)
{
    g_autoptr(SSL) ssl = SSL_new(context);
    if (!ssl || !expect_host(ssl, host)) {
        tls_fail(error, ERROR_INTERNAL, "cannot start TLS");
        return NULL;
    }
    SSL_set_connect_state(ssl);
    return g_steal_pointer(&ssl);
}

bool tls_connect(Stream *stream, SSL_CTX *context, const char *host, Deadline deadline,
                 GError **error)
{
    g_autoptr(SSL) ssl = tls_client_new(context, host, error);
    return ssl && tls_handshake(stream, ssl, deadline, error);
}

static SSL_CTX *context_new(const SSL_METHOD *method, GError **error)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context) {
        tls_fail(error, ERROR_INTERNAL, "cannot set up TLS");
        return NULL;
    }
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* Many peers close without saying so. HTTP's framing still shows a cut message. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD_SIZE);
    return context;
}

static int choose_protocol(G_GNUC_UNUSED SSL *ssl, const unsigned char **ret_name,
                           unsigned char *ret_size, const unsigned char *offered, unsigned size,
                           void *ours)
{
    int outcome = SSL_select_next_proto((unsigned char **)ret_name, ret_size, ours,
                                        (unsigned)strlen(ours), offered, size);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

void tls_server_speaks(SSL_CTX *context, const char *protocols)
{
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, (void *)protocols);
}

static bool load_identity(SSL_CTX *context, const char *chain_path, const char *key_path,
                          GError **error)
{
    /* An encrypted key then fails; by default OpenSSL would prompt on the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(context, "");
    if (!SSL_CTX_use_certificate_chain_file(context, chain_path))
        return tls_fail(error, ERROR_INVALID, "cannot load a PEM certificate") ||
               fail_prefix(error, "%s", chain_path);
    if (!SSL_CTX_use_PrivateKey_file(context, key_path, SSL_FILETYPE_PEM) ||
        !SSL_CTX_check_private_key(context))
        return tls_fail(error, ERROR_INVALID,
                        "cannot load the certificate's unencrypted PEM key") ||
               fail_prefix(error, "%s", key_path);
    return true;
}

SSL_CTX *tls_server_context_new(const char *chain_path, const char *key_path, GError **error)
{
    g_autoptr(SSL_CTX) context = context_new(TLS_server_method(), error);
    if (!context || (chain_path && !load_identity(context, chain_path, key_path, error)))
        return NULL;
    /* Sessions resume by ticket, which costs us no memory. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 1);
    tls_server_speaks(context, "\x08http/1.1");
    return g_steal_pointer(&context);
}

SSL_CTX *tls_client_context_new(const char *ca_path, GError **error)
{
    g_autoptr(SSL_CTX) context = context_new(TLS_client_method(), error);
    if (!context)
        return NULL;
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if (ca_path ? SSL_CTX_load_verify_file(context, ca_path)
                : SSL_CTX_set_default_verify_paths(context))
        return g_steal_pointer(&context);
    tls_fail(error, ERROR_INVALID, "cannot load the certificate authorities");
    return NULL;
}
