/* The protocol's stateless version. It has no `initialize`: each request says its version in
 * `_meta`, and repeats that, its method and its tool's name in headers. */
#pragma once

#include "base/json.h"
#include "http/head.h"

#define STATELESS_VERSION "2026-07-28"

bool stateless_is_spoken(const HttpHead *head, const json_t *message);
/* The answer that refuses the request, or NULL. Without `head`, only the message is checked. */
json_t *stateless_check(const HttpHead *head, const json_t *request);
/* Adds to a result what this version asks of it. */
void stateless_complete(json_t *result, bool is_cacheable);

/* The id of the workspace that requests with this API key and these settings share. */
char *stateless_workspace_id(const char *api_key, const char *settings);
