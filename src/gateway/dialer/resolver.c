#include "gateway/dialer/resolver.h"

#include <netdb.h>
#include <resolv.h>
#include <string.h>

static Address address_of(const struct addrinfo *entry)
{
    Address address;
    if (entry->ai_family == AF_INET)
        return address_from_ipv4(ntohl(((struct sockaddr_in *)entry->ai_addr)->sin_addr.s_addr));
    memcpy(address.bytes, &((struct sockaddr_in6 *)entry->ai_addr)->sin6_addr, sizeof address);
    return address;
}

GArray *resolver_find(const char *name, int family, GError **error)
{
    struct addrinfo *found = NULL;
    int status = getaddrinfo(
        name, NULL, &(struct addrinfo){.ai_family = family, .ai_socktype = SOCK_STREAM}, &found);
    if (status != 0 && status != EAI_NODATA && status != EAI_ADDRFAMILY) {
        error_set(error, status == EAI_NONAME ? ERROR_NOT_FOUND : ERROR_UNAVAILABLE,
                  "cannot resolve %s: %s", name, gai_strerror(status));
        return NULL;
    }
    GArray *addresses = g_array_new(FALSE, FALSE, sizeof(Address));
    for (const struct addrinfo *entry = found; entry; entry = entry->ai_next) {
        Address address = address_of(entry);
        g_array_append_val(addresses, address);
    }
    if (found)
        freeaddrinfo(found);
    return addresses;
}

char *resolver_query(const char *name, int type, GError **error)
{
    g_autofree uint8_t *reply = g_malloc(NS_MAXMSG);
    int size = res_query(name, ns_c_in, type, reply, NS_MAXMSG);
    if (size >= 0 || h_errno == NO_DATA)
        return g_base64_encode(reply, (size_t)CLAMP(size, 0, NS_MAXMSG));
    error_set(error, h_errno == HOST_NOT_FOUND ? ERROR_NOT_FOUND : ERROR_UNAVAILABLE,
              "cannot resolve %s", name);
    return NULL;
}
