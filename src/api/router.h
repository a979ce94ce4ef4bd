/* From a request on the one port to its handler. */
#pragma once

#include "api/call.h"
#include "base/config.h"

extern const Setting router_settings[];

/* An API of its own on the same port. Returns false, having done nothing, for a request that is not
 * for it. */
typedef bool (*FrontEnd)(HttpExchange *exchange);

/* Both are in routes.c, end with NULL, and are tried in order. */
extern const FrontEnd front_ends[];
extern const Route *const route_tables[];

void router_dispatch(HttpExchange *exchange, void *data);

/* True if `path` fits a Route's `pattern`. Adds the parameters to the object `parameters`. */
bool router_match(const char *pattern, const char *path, json_t *parameters);

/* The rest is for a front end that has tables of routes too. */
#define API_BODY_MAX ((size_t)2 << 20)

void api_call_done(ApiCall *call);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ApiCall, api_call_done)
/* Sets the call's route and parameters. An unknown path is ERROR_NOT_FOUND. */
bool router_find(const Route *const *tables, ApiCall *call, const char *path, GError **error);
bool router_check_idempotency_key(const HttpHead *request, GError **error);
/* An exchange's on_response, with the ApiCall as its data: puts the call in the audit log. */
void router_note_call(const HttpExchange *exchange, int status, void *data);
