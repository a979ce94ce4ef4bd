/* Makes a visit to a preview look like one to localhost:PORT. Development servers answer to no
 * other Host, as a defence against DNS rebinding, and want an Origin that matches it. Only the
 * preview's own origin is translated, so their checks still refuse other sites. */
#pragma once

#include "http/head.h"

typedef struct {
    char *preview, *local; /* origins; both NULL if the request was not translated */
} LocalHost;

void local_host_translate_request(LocalHost *ret, HttpHead *request, bool is_secure, uint16_t port);
/* Leads a redirect, or leave to read the response, back to the preview. */
void local_host_translate_response(const LocalHost *host, HttpHead *response);
void local_host_done(LocalHost *host);
