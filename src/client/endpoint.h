/* Which server the CLI talks to, and with which key. */
#pragma once

#include "base/error.h"

bool endpoint_find(char **ret_url, char **ret_token, GError **error);
/* If `url` is the local daemon's and has TLS, the file with its certificate; else NULL. That need
 * not name the address by which we reach it here. */
char *endpoint_pinned_certificate(const char *url);
bool endpoint_is_loopback(const char *host);
/* Without a last slash; NULL unless it is an http or https URL. */
char *endpoint_parse_url(const char *text, GError **error);

/* What `space login` keeps, in a file of the user's that nobody else can read. */
char *endpoint_login_path(void);
bool endpoint_keep_login(const char *url, const char *token, GError **error);
bool endpoint_forget_login(GError **error);
/* The variable that is set and names a server in the login's place; or NULL. */
const char *endpoint_login_override(void);
