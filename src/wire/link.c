#include "wire/link.h"

#include <stdlib.h>

void link_parse_mac(const char *text, uint8_t ret_mac[6])
{
    for (size_t i = 0; i < 6; i++)
        ret_mac[i] = (uint8_t)strtoul(text + 3 * i, NULL, 16);
}
