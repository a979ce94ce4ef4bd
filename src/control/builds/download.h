/* One GET from a place that a client chose. Every connection, after a redirect too, is checked
 * just before it is made: it may go only to a public address that is not this host's, within
 * the operator's ceiling, and through the operator's proxy. */
#pragma once

#include "base/error.h"

typedef struct {
    const char *url;
    const char *accept, *authorization; /* header values; may be NULL */
    bool may_be_private, may_be_plain;  /* by the operator's word, which lifts the ceiling too */
    int64_t offset;                     /* the bytes at the body's start that are not wanted */
    /* Gets the body of a 200 response; also a size of 0, about once a second. */
    bool (*take)(const void *bytes, size_t size, void *data, GError **error);
    void *data;

    /* Results. */
    long status;         /* 200 also for the rest of a body */
    bool is_passing;     /* of a failure: the connection broke or stalled, so it is worth a retry */
    int64_t retry_after; /* how long the server asks us to wait; 0 if it does not say */
    char challenge[1024]; /* WWW-Authenticate, unless a redirect came first */
} Download;

/* Reads the proxy's settings, and SSL_CERT_FILE if that is set, before the process gives up its
 * privileges. */
bool download_prepare(GError **error);
/* Any status is a success. */
bool download(Download *request, GError **error);
