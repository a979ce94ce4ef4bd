/* One GET from a place that a client chose. Every connection, after a redirect too, is checked
 * just before it is made: it may go only to a public address that is not this host's, within
 * the operator's ceiling, and through the operator's proxy. */
#pragma once

#include "base/error.h"

typedef struct {
    const char *url;
    const char *accept, *authorization; /* header values; may be NULL */
    bool may_be_private, may_be_plain;  /* by the operator's word, which lifts the ceiling too */
    /* Gets the body of a 200 response; also a size of 0, about once a second. */
    bool (*take)(const void *bytes, size_t size, void *data, GError **error);
    void *data;

    /* Results. */
    long status;
    char challenge[1024]; /* WWW-Authenticate, unless a redirect came first */
} Download;

/* Reads the proxy's settings, and SSL_CERT_FILE if that is set, before the process gives up its
 * privileges. */
bool download_prepare(GError **error);
/* Any status is a success. */
bool download(Download *request, GError **error);
