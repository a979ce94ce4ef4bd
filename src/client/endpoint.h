/* Which server the CLI talks to, and with which key. */
#pragma once

#include "base/error.h"

bool endpoint_find(char **ret_url, char **ret_token, GError **error);
/* If `url` is the local daemon's and has TLS, the file with its certificate; else NULL. That need
 * not name the address by which we reach it here. */
char *endpoint_pinned_certificate(const char *url);
