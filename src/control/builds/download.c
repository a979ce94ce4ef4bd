#include "control/builds/download.h"

#include "base/file.h"
#include "model/network/address.h"

#include <curl/curl.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <string.h>

#define CONNECT_SECONDS 20L
#define STALL_SECONDS 60L
#define AUTHORITIES_BYTES_MAX (16 << 20)
#define REDIRECTS_MAX 5L
#define REFUSAL_BYTES_MAX 65536

typedef struct {
    Download *request;
    CURL *curl;
    size_t refusal_size;
    bool has_denied_address;
    GError *failure;
} Transfer;

static struct curl_blob authorities;

bool download_prepare(GError **error)
{
    const char *path = g_getenv("SSL_CERT_FILE");
    if (path && *path)
        authorities.data = file_read(path, AUTHORITIES_BYTES_MAX, &authorities.len, error);
    return !path || !*path || authorities.data || fail_prefix(error, "SSL_CERT_FILE");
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
    if (transfer->request->may_be_private || is_elsewhere_and_public(&peer->addr))
        return socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
    transfer->has_denied_address = true;
    return CURL_SOCKET_BAD;
}

static size_t take_body(char *bytes, G_GNUC_UNUSED size_t one, size_t size, void *data)
{
    Transfer *transfer = data;
    Download *request = transfer->request;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &request->status);
    if (request->status != 200)
        return (transfer->refusal_size += size) <= REFUSAL_BYTES_MAX ? size : 0;
    return request->take(bytes, size, request->data, &transfer->failure) ? size : 0;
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

/* libcurl keeps Authorization from any host, port or scheme but the first. */
static void configure(Transfer *transfer, struct curl_slist *headers)
{
    CURL *curl = transfer->curl;
    const char *protocols = transfer->request->may_be_plain ? "http,https" : "https";
    curl_easy_setopt(curl, CURLOPT_URL, transfer->request->url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "space/" SPACE_VERSION);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, protocols);
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, protocols);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, REDIRECTS_MAX);
    curl_easy_setopt(curl, CURLOPT_PROXY, ""); /* it would hide the real peer from the check */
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

static void read_results(const Transfer *transfer)
{
    Download *request = transfer->request;
    long redirects = 0;
    struct curl_header *header = NULL;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &request->status);
    curl_easy_getinfo(transfer->curl, CURLINFO_REDIRECT_COUNT, &redirects);
    bool has_challenge = redirects == 0 && curl_easy_header(transfer->curl, "WWW-Authenticate", 0,
                                                            CURLH_HEADER, -1, &header) == CURLHE_OK;
    g_strlcpy(request->challenge, has_challenge ? header->value : "", sizeof request->challenge);
}

bool download(Download *request, GError **error)
{
    Transfer transfer = {request, curl_easy_init()};
    if (!transfer.curl)
        return fail(error, ERROR_INTERNAL, "cannot start libcurl");
    struct curl_slist *headers = add_header(NULL, "Accept", request->accept);
    headers = add_header(headers, "Authorization", request->authorization);
    configure(&transfer, headers);
    CURLcode outcome = curl_easy_perform(transfer.curl);
    read_results(&transfer);
    curl_easy_cleanup(transfer.curl);
    curl_slist_free_all(headers);

    if (transfer.failure) {
        g_propagate_error(error, transfer.failure);
        return false;
    }
    if (outcome == CURLE_OK || transfer.refusal_size > REFUSAL_BYTES_MAX)
        return true;
    if (outcome == CURLE_COULDNT_CONNECT && transfer.has_denied_address)
        return fail(error, ERROR_FORBIDDEN,
                    "the registry is at a private address; the server's --private-registry can "
                    "allow that");
    return fail(error, ERROR_UNAVAILABLE, "%s", curl_easy_strerror(outcome));
}
