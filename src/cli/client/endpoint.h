/* Which server the CLI talks to, and with which key. */
#pragma once

#include "base/error.h"

bool endpoint_find(char **ret_url, char **ret_token, GError **error);
