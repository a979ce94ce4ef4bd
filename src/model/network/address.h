/* IP addresses, and what kind of place each one is. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define ADDRESS_TEXT_SIZE 46

/* IPv4 is kept in its mapped form, so both spellings of it are one value. */
typedef struct {
    uint8_t bytes[16];
} Address;

typedef struct {
    Address base;
    int length; /* of all 128 bits: an IPv4 /8 has 104 */
} AddressRange;

typedef enum {
    ADDRESS_PUBLIC,
    ADDRESS_PRIVATE,  /* private, carrier NAT or reserved; an operator can open a range of these */
    ADDRESS_LOCAL,    /* loopback, link-local, cloud metadata; opened one port at a time */
    ADDRESS_UNUSABLE, /* unspecified, multicast or broadcast */
} AddressClass;

/* Dotted decimal or IPv6 text, with no zone and no brackets. */
bool address_parse(const char *text, Address *ret);
/* Returns `text`. */
const char *address_format(const Address *address, char text[ADDRESS_TEXT_SIZE]);
/* In host byte order. */
Address address_from_ipv4(uint32_t value);
uint32_t address_to_ipv4(const Address *address);
bool address_is_ipv4(const Address *address);
/* The IPv4 address that a NAT64 or 6to4 address leads to; any other address as it is. */
Address address_unwrap(const Address *address);
/* The class of the unwrapped address. */
AddressClass address_class(const Address *address);

/* "address/length". Bits past the length are cleared. */
bool address_range_parse(const char *text, AddressRange *ret);
char *address_range_format(const AddressRange *range);
/* An IPv6 range holds no IPv4 address, not even ::/0. */
bool address_range_contains(const AddressRange *range, const Address *address);
