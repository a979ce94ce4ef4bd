/* One request to the API and its response, on a connection that is kept for the next. */
#pragma once

#include "base/json.h"
#include "http/head.h"

typedef struct {
    const char *method;
    const char *path;           /* with its query */
    const json_t *body;         /* or NULL */
    const char *token;          /* NULL: the API key */
    const char *key;            /* for idempotency; NULL: a new one */
    const char *const *headers; /* more of them, as "Name: value", NULL-terminated; or NULL */

    /* Streams the request's body. Returns a count, 0 at the end, or -1. */
    ssize_t (*upload)(void *buffer, size_t size, void *data, GError **error);
    /* Takes the body of a 2xx response as it arrives, in place of a JSON result. */
    bool (*download)(const char *bytes, size_t size, void *data, GError **error);
    void *data;

    char **ret_etag; /* gets the ETag of a 2xx response, if it has one; or NULL */
} ClientRequest;

typedef struct {
    char *url, *token;
    Stream *kept; /* or NULL */
    bool has_reached_server;
} Transport;

Stream *transport_connect(const char *url, GError **error);
/* The response's head. Its body is added to `body`, unless the request's `download` takes it. A
 * server that cannot be reached is ERROR_UNAVAILABLE; one that breaks off, ERROR_CLOSED. */
HttpHead *transport_exchange(Transport *transport, const ClientRequest *request, GString *body,
                             GError **error);
