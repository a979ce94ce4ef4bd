/* A request to the native API, and what its handlers share. A feature is a table of routes, listed
 * in routes.c, and a part of the description in openapi/. A request may hold only the fields and
 * query parameters that the description names; see description.h. */
#pragma once

#include "control/operation/idempotency.h"
#include "control/sandbox/sandbox.h"
#include "http/server.h"
#include "store/bus.h"

typedef struct ApiCall ApiCall;

/* Responds and returns true, or fails, and the router answers with the error. After a response has
 * begun, a failure only cuts the connection. */
typedef bool (*ApiHandler)(ApiCall *call, GError **error);

enum {
    ROUTE_JSON = 1 << 0,          /* needs a JSON object as its body, of at most 2 MiB */
    ROUTE_OPTIONAL_JSON = 1 << 1, /* the same, but no body counts as {} */
    ROUTE_KEYED = 1 << 2,         /* needs an Idempotency-Key */
    ROUTE_DATA_PLANE = 1 << 3,    /* errors take the nested form */
    ROUTE_READS = 1 << 4, /* changes nothing, though it is no GET: its audit record is not synced */
};

typedef struct {
    const char *method; /* GET serves HEAD too; "*" is any; NULL ends a table */
    /* Such as "/v1/sandboxes/{sandbox_id}:pause". {name} matches up to a slash or colon and is
     * percent-decoded; a last {name*} matches all the rest, even nothing, as it came. */
    const char *path;
    ApiHandler handle;
    Role role; /* the least that may call it; with ROLE_NONE no API key is asked for */
    unsigned flags;
} Route;

struct ApiCall {
    HttpExchange *http;
    const Route *route;
    const char *request_id;
    Caller caller;         /* unless the route has ROLE_NONE */
    json_t *parameters;    /* of the path */
    json_t *body;          /* with ROUTE_JSON or ROUTE_OPTIONAL_JSON */
    json_t *reply;         /* while api_respond sends it */
    char *saved_record_id; /* after journal_save */
};

const char *api_parameter(const ApiCall *call, const char *name);
/* The token of `Authorization: Bearer`, or NULL. */
const char *api_bearer_token(const HttpHead *request);
/* The caller's sandbox that {sandbox_id} names. */
Sandbox *api_sandbox(const ApiCall *call, GError **error);
/* Fills call->body, for a route that needs a limit of its own. */
bool api_read_json(ApiCall *call, size_t max_size, GError **error);
/* ERROR_INVALID if `object` sets one of the NULL-terminated `fields`, which we do not implement. */
bool api_refuse_fields(const json_t *object, const char *const *fields, GError **error);

/* idempotency_run for a ROUTE_KEYED call, comparing its path parameters and body. */
json_t *api_idempotent(const ApiCall *call, StoreDurability durability, IdempotentFunc run,
                       void *data, bool *ret_is_replay, GError **error);

/* Takes `body` and returns true. NULL returns false, so a result can be passed straight in. */
bool api_respond(ApiCall *call, int status, json_t *body);
/* Returns true. */
bool api_respond_empty(ApiCall *call, int status);
/* RFC 3339; null for 0. */
json_t *api_time(int64_t time);
/* For a stream, before it sends more: fails if the caller's key has been revoked meanwhile. */
bool api_check_still_admitted(const ApiCall *call, GError **error);
/* For an event stream that has begun: waits for a message, or for the deadline, and keeps the
 * stream alive meanwhile. Fails once the client or its key has gone. `subscription` may be NULL. */
bool api_stream_wait(ApiCall *call, Subscription *subscription, Deadline deadline, GError **error);
