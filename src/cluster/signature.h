/* AWS's Signature Version 4, for S3. libcurl has its own, but before 7.86, as on Ubuntu 22.04, that
 * signs neither the host's port nor a session token, and S3 servers refuse the request. */
#pragma once

#include <glib.h>

typedef struct {
    const char *method;
    const char *path, *query; /* as they are sent, and the query sorted; it may be NULL */
    /* "name:value", in lower case and by name. x-amz-date and x-amz-content-sha256 are among them.
     */
    const char *const *headers;
    const char *time, *body_digest; /* the values of those two */
    const char *region, *access_key, *secret_key;
} SignedRequest;

/* The line of the header Authorization. */
char *signature_header(const SignedRequest *request);
