/* The agent's token, and the message that makes a booted or restored guest fit for use. */
#pragma once

#include "wire/link.h"

void handshake_init(void);
/* Whether a request with this token may be served. */
bool handshake_admits(const uint8_t token[LINK_TOKEN_SIZE]);
/* Applies a handshake that came with `token` on `connection`. A wrong token is EACCES. */
bool handshake_apply(const uint8_t token[LINK_TOKEN_SIZE], const LinkHandshake *handshake,
                     int connection);
