#include "model/network/address.h"

#include <arpa/inet.h>
#include <glib.h>
#include <string.h>

#define IPV4_OFFSET 12
#define IPV4_BASE_LENGTH 96
#define IPV4(a, b, c, d, length) {{{[10] = 0xff, 0xff, a, b, c, d}}, IPV4_BASE_LENGTH + (length)}

static const AddressRange all_ipv4 = IPV4(0, 0, 0, 0, 0);
static const AddressRange nat64 = {{{0x00, 0x64, 0xff, 0x9b}}, 96};
static const AddressRange six_to_four = {{{0x20, 0x02}}, 16};

/* The first match wins, and what matches none is reserved. */
static const struct {
    AddressRange range;
    AddressClass class;
} classes[] = {
    {IPV4(0, 0, 0, 0, 8), ADDRESS_UNUSABLE},
    {IPV4(224, 0, 0, 0, 4), ADDRESS_UNUSABLE},
    {IPV4(255, 255, 255, 255, 32), ADDRESS_UNUSABLE},
    {IPV4(127, 0, 0, 0, 8), ADDRESS_LOCAL},
    {IPV4(169, 254, 0, 0, 16), ADDRESS_LOCAL},
    {IPV4(100, 100, 100, 200, 32), ADDRESS_LOCAL}, /* Alibaba Cloud's metadata */
    {IPV4(168, 63, 129, 16, 32), ADDRESS_LOCAL},   /* Azure's host services */
    {IPV4(192, 0, 0, 0, 24), ADDRESS_LOCAL},
    {IPV4(10, 0, 0, 0, 8), ADDRESS_PRIVATE},
    {IPV4(100, 64, 0, 0, 10), ADDRESS_PRIVATE},
    {IPV4(172, 16, 0, 0, 12), ADDRESS_PRIVATE},
    {IPV4(192, 0, 2, 0, 24), ADDRESS_PRIVATE},
    {IPV4(192, 88, 99, 0, 24), ADDRESS_PRIVATE},
    {IPV4(192, 168, 0, 0, 16), ADDRESS_PRIVATE},
    {IPV4(198, 18, 0, 0, 15), ADDRESS_PRIVATE},
    {IPV4(240, 0, 0, 0, 4), ADDRESS_PRIVATE},
    {IPV4(0, 0, 0, 0, 0), ADDRESS_PUBLIC},
    {{{{[15] = 1}}, 128}, ADDRESS_LOCAL},
    {{{{0}}, 64}, ADDRESS_UNUSABLE}, /* unspecified, and the old ways to embed IPv4 */
    {{{{0xff}}, 8}, ADDRESS_UNUSABLE},
    {{{{0xfe, 0x80}}, 10}, ADDRESS_LOCAL},
    {{{{0xfd, 0x00, 0x0e, 0xc2}}, 32}, ADDRESS_LOCAL}, /* AWS's metadata */
    {{{{0xfd, 0x20, 0x00, 0xce}}, 32}, ADDRESS_LOCAL}, /* Google Cloud's */
    {{{{0x20, 0x01}}, 23}, ADDRESS_PRIVATE},           /* protocol assignments, Teredo among them */
    {{{{0x20}}, 3}, ADDRESS_PUBLIC},
};

static Address from_ipv4_bytes(const void *bytes)
{
    Address address = all_ipv4.base;
    memcpy(address.bytes + IPV4_OFFSET, bytes, 4);
    return address;
}

bool address_parse(const char *text, Address *ret)
{
    struct in_addr ipv4;
    if (inet_pton(AF_INET, text, &ipv4) != 1)
        return inet_pton(AF_INET6, text, ret->bytes) == 1;
    *ret = from_ipv4_bytes(&ipv4);
    return true;
}

const char *address_format(const Address *address, char text[ADDRESS_TEXT_SIZE])
{
    return address_is_ipv4(address)
               ? inet_ntop(AF_INET, address->bytes + IPV4_OFFSET, text, ADDRESS_TEXT_SIZE)
               : inet_ntop(AF_INET6, address->bytes, text, ADDRESS_TEXT_SIZE);
}

Address address_from_ipv4(uint32_t value)
{
    return from_ipv4_bytes(&(uint32_t){htonl(value)});
}

uint32_t address_to_ipv4(const Address *address)
{
    uint32_t value = 0;
    memcpy(&value, address->bytes + IPV4_OFFSET, sizeof value);
    return ntohl(value);
}

bool address_is_ipv4(const Address *address)
{
    return memcmp(address->bytes, all_ipv4.base.bytes, IPV4_OFFSET) == 0;
}

Address address_unwrap(const Address *address)
{
    if (address_range_contains(&nat64, address))
        return from_ipv4_bytes(address->bytes + IPV4_OFFSET);
    if (address_range_contains(&six_to_four, address))
        return from_ipv4_bytes(address->bytes + 2);
    return *address;
}

AddressClass address_class(const Address *address)
{
    Address unwrapped = address_unwrap(address);
    for (size_t i = 0; i < G_N_ELEMENTS(classes); i++)
        if (address_range_contains(&classes[i].range, &unwrapped))
            return classes[i].class;
    return ADDRESS_PRIVATE;
}

static Address keep_bits(const Address *address, int length)
{
    Address kept = *address;
    for (int i = length / 8; i < 16; i++)
        kept.bytes[i] &= i == length / 8 ? (uint8_t)(0xff00 >> (length % 8)) : 0;
    return kept;
}

bool address_range_parse(const char *text, AddressRange *ret)
{
    const char *slash = strchr(text, '/');
    g_autofree char *base_text = slash ? g_strndup(text, (size_t)(slash - text)) : NULL;
    Address base;
    if (!slash || !address_parse(base_text, &base))
        return false;
    int implied = strchr(base_text, ':') ? 0 : IPV4_BASE_LENGTH;
    guint64 length = 0;
    if (!g_ascii_string_to_unsigned(slash + 1, 10, 0, (guint64)(128 - implied), &length, NULL))
        return false;
    *ret = (AddressRange){keep_bits(&base, implied + (int)length), implied + (int)length};
    return true;
}

char *address_range_format(const AddressRange *range)
{
    char text[ADDRESS_TEXT_SIZE];
    return g_strdup_printf("%s/%d", address_format(&range->base, text),
                           range->length - (address_is_ipv4(&range->base) ? IPV4_BASE_LENGTH : 0));
}

bool address_range_contains(const AddressRange *range, const Address *address)
{
    Address kept = keep_bits(address, range->length);
    return address_is_ipv4(address) == address_is_ipv4(&range->base) &&
           memcmp(&kept, &range->base, sizeof kept) == 0;
}
