/* The cookie that opens a private preview, and keeping the guest away from it. */
#pragma once

#include "http/server.h"

void cookie_give(HttpExchange *exchange, const char *value);
/* Takes ours out of the request and returns its values. There can be several, since a page on a
 * sibling host can plant one for the whole domain. */
char **cookie_take(HttpHead *request);
/* Keeps the guest's cookies to its own host, and drops any under our name. */
void cookie_confine(HttpHead *response);
