#include "control/builds/download.h"

#include "base/clock.h"
#include "base/file.h"
#include "control/egress/network.h"
#include "http/header_line.h"
#include "model/network/host_name.h"
#include "model/network/upstream_proxy.h"

#include <curl/curl.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <string.h>

#define CONNECT_SECONDS 20L
#define STALL_SECONDS 60L
#define AUTHORITIES_BYTES_MAX (16 << 20)
#define REDIRECTS_MAX 5
#define REFUSAL_BYTES_MAX 65536
#define HOST_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "-._:"

typedef struct {
    Download *request;
    CURL *curl;
    struct curl_slist *headers, *proxy_headers, *connect_to;
    bool uses_proxy;
    size_t refusal_size;
    int64_t skipped_size;
    bool has_denied_address;
    WantedHeader challenge;
    GError *failure;
} Transfer;

static void transfer_clear(Transfer *transfer)
{
    curl_easy_cleanup(transfer->curl);
    curl_slist_free_all(transfer->headers);
    curl_slist_free_all(transfer->proxy_headers);
    curl_slist_free_all(transfer->connect_to);
    g_clear_error(&transfer->failure);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Transfer, transfer_clear)

static struct curl_blob authorities;

bool download_prepare(GError **error)
{
    const char *path = g_getenv("SSL_CERT_FILE");
    if (path && *path)
        authorities.data = file_read(path, AUTHORITIES_BYTES_MAX, &authorities.len, error);
    return (!path || !*path || authorities.data || fail_prefix(error, "SSL_CERT_FILE")) &&
           upstream_proxy_load(error);
}

static bool read_address(const struct sockaddr *from, Address *ret)
{
    if (from && from->sa_family == AF_INET)
        *ret = address_from_ipv4(ntohl(((const struct sockaddr_in *)from)->sin_addr.s_addr));
    else if (from && from->sa_family == AF_INET6)
        memcpy(ret->bytes, &((const struct sockaddr_in6 *)from)->sin6_addr, sizeof ret->bytes);
    else
        return false;
    *ret = address_unwrap(ret);
    return true;
}

static bool is_elsewhere_and_public(const struct sockaddr *peer)
{
    Address address;
    struct ifaddrs *links = NULL;
    if (!read_address(peer, &address) || address_class(&address) != ADDRESS_PUBLIC ||
        getifaddrs(&links) < 0)
        return false;
    bool is_ours = false;
    Address own;
    for (const struct ifaddrs *link = links; link; link = link->ifa_next)
        is_ours |= read_address(link->ifa_addr, &own) && memcmp(&own, &address, sizeof own) == 0;
    freeifaddrs(links);
    return !is_ours;
}

static curl_socket_t open_socket(void *data, G_GNUC_UNUSED curlsocktype purpose,
                                 struct curl_sockaddr *peer)
{
    Transfer *transfer = data;
    /* A second look-up may find a public address, which must not lead round the proxy. */
    if (transfer->uses_proxy || transfer->request->may_be_private ||
        (!upstream_proxy()->origin && is_elsewhere_and_public(&peer->addr)))
        return socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
    transfer->has_denied_address = true;
    return CURL_SOCKET_BAD;
}

static size_t take_body(char *bytes, G_GNUC_UNUSED size_t one, size_t size, void *data)
{
    Transfer *transfer = data;
    Download *request = transfer->request;
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status != 200 && !(status == 206 && request->offset > 0))
        return (transfer->refusal_size += size) <= REFUSAL_BYTES_MAX ? size : 0;
    /* A server may pass over the range, and send all. */
    size_t skipped =
        status == 200 ? (size_t)MIN(request->offset - transfer->skipped_size, (int64_t)size) : 0;
    transfer->skipped_size += (int64_t)skipped;
    return request->take(bytes + skipped, size - skipped, request->data, &transfer->failure) ? size
                                                                                             : 0;
}

static int take_tick(void *data, G_GNUC_UNUSED curl_off_t to_get, G_GNUC_UNUSED curl_off_t got,
                     G_GNUC_UNUSED curl_off_t to_send, G_GNUC_UNUSED curl_off_t sent)
{
    Transfer *transfer = data;
    return transfer->failure ||
           !transfer->request->take("", 0, transfer->request->data, &transfer->failure);
}

static struct curl_slist *add_header(struct curl_slist *headers, const char *name,
                                     const char *value)
{
    g_autofree char *line = value ? g_strconcat(name, ": ", value, NULL) : NULL;
    return line ? curl_slist_append(headers, line) : headers;
}

static int port_of(GUri *uri)
{
    int implied = g_str_equal(g_uri_get_scheme(uri), "https") ? 443 : 80;
    return g_uri_get_port(uri) > 0 ? g_uri_get_port(uri) : implied;
}

static bool check_ceiling(GUri *uri, GError **error)
{
    const GPtrArray *ceiling = network_ceiling();
    const char *host = g_uri_get_host(uri);
    g_autofree char *name = host_name_normalize(host, strlen(host), NULL);
    Address address;
    return ceiling->len == 0 ||
           (name && destinations_grant_get(ceiling, name, port_of(uri), g_uri_get_path(uri))) ||
           (address_parse(host, &address) &&
            destinations_find_address(ceiling, &address, port_of(uri))) ||
           fail(error, ERROR_FORBIDDEN, "`%.253s:%d` exceeds this deployment's egress ceiling",
                host, port_of(uri));
}

/* The host's first public address, IPv4 before IPv6, as CURLOPT_CONNECT_TO wants it; or NULL. */
static char *find_public_address(const char *host)
{
    struct addrinfo *found = NULL;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return NULL;
    const struct addrinfo *best = NULL;
    for (const struct addrinfo *entry = found; entry; entry = entry->ai_next)
        if ((!best || entry->ai_family < best->ai_family) &&
            is_elsewhere_and_public(entry->ai_addr))
            best = entry;
    Address address;
    char text[ADDRESS_TEXT_SIZE];
    bool has_address = best && read_address(best->ai_addr, &address);
    freeaddrinfo(found);
    if (!has_address)
        return NULL;
    return g_strdup_printf(address_is_ipv4(&address) ? "::%s:" : "::[%s]:",
                           address_format(&address, text));
}

/* As for a sandbox, the proxy gets a checked address unless it resolves names. A host with no
 * public address is inside, where a proxy does not lead. */
static void choose_way(Transfer *transfer, const char *host)
{
    const UpstreamProxy *proxy = upstream_proxy();
    bool is_by_name = proxy->resolves_names && !transfer->request->may_be_private &&
                      !g_hostname_is_ip_address(host);
    g_autofree char *pinned = proxy->origin && !is_by_name ? find_public_address(host) : NULL;
    transfer->uses_proxy = is_by_name || pinned;
    transfer->connect_to = pinned ? curl_slist_append(NULL, pinned) : NULL;
    transfer->proxy_headers = add_header(NULL, "Proxy-Authorization", proxy->authorization);
    /* The empty ones keep libcurl from asking the environment. */
    curl_easy_setopt(transfer->curl, CURLOPT_PROXY, transfer->uses_proxy ? proxy->origin : "");
    curl_easy_setopt(transfer->curl, CURLOPT_NOPROXY, "");
    curl_easy_setopt(transfer->curl, CURLOPT_HTTPPROXYTUNNEL, (long)transfer->uses_proxy);
    curl_easy_setopt(transfer->curl, CURLOPT_PROXYHEADER, transfer->proxy_headers);
    curl_easy_setopt(transfer->curl, CURLOPT_CONNECT_TO, transfer->connect_to);
}

static void configure(Transfer *transfer, const char *url)
{
    CURL *curl = transfer->curl;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "space/" SPACE_VERSION);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR,
                     transfer->request->may_be_plain ? "http,https" : "https");
#else
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS,
                     CURLPROTO_HTTPS | (transfer->request->may_be_plain ? CURLPROTO_HTTP : 0L));
#endif
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, wanted_header_take);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer->challenge);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1024L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L << 10);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, take_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (authorities.data)
        curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &authorities);
}

static bool is_broken_connection(CURLcode outcome)
{
    static const CURLcode codes[] = {
        CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_SSL_CONNECT_ERROR,
        CURLE_OPERATION_TIMEDOUT,   CURLE_SEND_ERROR,      CURLE_RECV_ERROR,
        CURLE_GOT_NOTHING,          CURLE_PARTIAL_FILE,    CURLE_HTTP2,
        CURLE_HTTP2_STREAM};
    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++)
        if (outcome == codes[i])
            return true;
    return false;
}

static void read_status(const Transfer *transfer)
{
    Download *request = transfer->request;
    curl_off_t seconds = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &request->status);
    curl_easy_getinfo(transfer->curl, CURLINFO_RETRY_AFTER, &seconds);
    request->retry_after = SECONDS(CLAMP(seconds, 0, INT32_MAX));
    /* With 416, the last attempt broke just after the last byte. */
    if (request->offset > 0 && (request->status == 206 || request->status == 416))
        request->status = 200;
}

static bool perform(Transfer *transfer, GError **error)
{
    CURLcode outcome = curl_easy_perform(transfer->curl);
    read_status(transfer);
    if (transfer->failure) {
        g_propagate_error(error, g_steal_pointer(&transfer->failure));
        return false;
    }
    if (outcome == CURLE_OK || transfer->refusal_size > REFUSAL_BYTES_MAX)
        return true;
    if (outcome == CURLE_COULDNT_CONNECT && transfer->has_denied_address)
        return fail(error, ERROR_FORBIDDEN,
                    "the registry is at a private address; the server's --private-registry can "
                    "allow that");
    transfer->request->is_passing = is_broken_connection(outcome);
    return fail(error, ERROR_UNAVAILABLE, "%s%s", curl_easy_strerror(outcome),
                transfer->uses_proxy ? ", through the upstream proxy" : "");
}

/* It comes without a user, so that libcurl cannot find another host in it than GLib has. */
static GUri *parse_url(const char *url, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED | G_URI_FLAGS_PARSE_RELAXED, NULL);
    const char *host = uri ? g_uri_get_host(uri) : NULL;
    if (host && *host && !g_uri_get_userinfo(uri) && !host[strspn(host, HOST_CHARACTERS)])
        return g_steal_pointer(&uri);
    error_set(error, ERROR_PROTOCOL, "the registry leads to a malformed URL");
    return NULL;
}

static bool is_same_origin(GUri *one, GUri *other)
{
    return g_str_equal(g_uri_get_scheme(one), g_uri_get_scheme(other)) &&
           g_ascii_strcasecmp(g_uri_get_host(one), g_uri_get_host(other)) == 0 &&
           port_of(one) == port_of(other);
}

/* Sets *ret_next if the answer is a redirect. Only the first place gets Authorization. */
static bool visit(Download *request, GUri *uri, GUri *first, GUri **ret_next, GError **error)
{
    if (!request->may_be_private && !check_ceiling(uri, error))
        return false;
    g_auto(Transfer) transfer = {request, curl_easy_init(), .challenge = {"WWW-Authenticate"}};
    if (!transfer.curl)
        return fail(error, ERROR_INTERNAL, "cannot start libcurl");
    transfer.headers = add_header(add_header(NULL, "Accept", request->accept), "Authorization",
                                  is_same_origin(uri, first) ? request->authorization : NULL);
    g_autofree char *range = g_strdup_printf("bytes=%" PRId64 "-", request->offset);
    transfer.headers = add_header(transfer.headers, "Range", request->offset > 0 ? range : NULL);
    g_autofree char *url = g_uri_to_string(uri);
    configure(&transfer, url);
    choose_way(&transfer, g_uri_get_host(uri));
    if (!perform(&transfer, error))
        return false;
    g_strlcpy(request->challenge, uri == first ? transfer.challenge.value : "",
              sizeof request->challenge);
    char *next = NULL;
    curl_easy_getinfo(transfer.curl, CURLINFO_REDIRECT_URL, &next);
    return !next || (*ret_next = parse_url(next, error));
}

bool download(Download *request, GError **error)
{
    g_autoptr(GUri) first = parse_url(request->url, error);
    g_autoptr(GUri) next = first ? g_uri_ref(first) : NULL;
    for (int count = 0; next; count++) {
        g_autoptr(GUri) uri = g_steal_pointer(&next);
        if (count > REDIRECTS_MAX)
            return fail(error, ERROR_PROTOCOL, "the registry redirects over %d times",
                        REDIRECTS_MAX);
        if (!visit(request, uri, first, &next, error))
            return false;
    }
    return first;
}
