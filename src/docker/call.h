/* One request of Docker's Engine API, and the ways to answer it. */
#pragma once

#include "client/client.h"
#include "http/server.h"

/* What `space docker` was given. It never changes, so all threads share it. */
typedef struct {
    /* Tells this adapter's containers and networks from others' on the same server. */
    const char *engine;
    /* As in a native create; for what a container's own settings leave open. May be NULL. */
    const json_t *resources;
    /* Of every container and build. Never NULL: by default it allows nothing. */
    const json_t *network_policy;
    /* The hosts of each secret that comes from the adapter's environment, by its name. */
    const json_t *secrets_to_lend;
    bool (*lend_secrets)(Client *client, const char *sandbox_id, GError **error);
    /* Tells the adapter's user. */
    void (*note)(const char *format, ...) G_GNUC_PRINTF(1, 2);
} DockerSettings;

typedef struct {
    HttpExchange *http;
    Client *client; /* this thread's */
    const DockerSettings *settings;
    const char *name; /* what the route's `*` stood for, decoded; valid UTF-8 */
    json_t *body;     /* of a DOCKER_JSON route: an object, empty if there was no body */
} DockerCall;

enum {
    DOCKER_JSON = 1,
};

/* A handler that fails before it has responded has its error sent as {"message"}, with the status
 * that fits the code: ERROR_NOT_FOUND is 404, ERROR_CONFLICT 409, ERROR_INVALID 400. */
typedef struct {
    const char *method; /* NULL ends a table; GET serves HEAD too */
    const char *path;   /* without a version. One `*` matches any text, slashes too */
    bool (*handle)(DockerCall *call, GError **error);
    int flags;
} DockerRoute;

/* Takes `body`. NULL gives false, so that a handler can pass on a failure. */
bool docker_respond(DockerCall *call, int status, json_t *body);
bool docker_respond_empty(DockerCall *call, int status);
void docker_respond_error(DockerCall *call, const GError *error);

/* Takes `line`, and sends it as the next of a 200 that is a stream of JSON lines. The first call
 * sends the head; NULL sends only that. End the stream with http_respond_end. */
bool docker_stream_line(DockerCall *call, json_t *line, GError **error);

/* NULL if the parameter is absent or empty. The router has refused a query that is not UTF-8. */
char *docker_query(const DockerCall *call, const char *name);
/* Each value that is not empty, of a parameter that may come several times. */
char **docker_query_all(const DockerCall *call, const char *name);
/* False if it is absent, empty, 0, no, false or none. */
bool docker_query_flag(const DockerCall *call, const char *name);
/* These two leave *ret alone if the parameter is absent. A time is in seconds since the epoch,
 * perhaps with a fraction, and is returned in microseconds. */
bool docker_query_int(const DockerCall *call, const char *name, int64_t *ret, GError **error);
bool docker_query_time(const DockerCall *call, const char *name, int64_t *ret, GError **error);

/* The parameter `filters` as an object of arrays of strings, whichever form it came in. A filter
 * that the NULL-terminated `known` lacks is refused. */
json_t *docker_filters(const DockerCall *call, const char *const *known, GError **error);
/* True if the filter `key` is absent, or `value` is one of its values. */
bool docker_filter_allows(const json_t *filters, const char *key, const char *value);
/* The same for a filter that is true or false. */
bool docker_filter_flag(const json_t *filters, const char *key, bool value);
/* The same, where the values are regular expressions. */
bool docker_filter_matches(const json_t *filters, const char *key, const char *value);
/* True if the object `labels` passes all of the filters `label` and `label!`. */
bool docker_filter_labels(const json_t *filters, const json_t *labels);
/* The filter `until` of a prune, as a time; INT64_MAX if it is absent. */
bool docker_filter_until(const json_t *filters, int64_t *ret, GError **error);
