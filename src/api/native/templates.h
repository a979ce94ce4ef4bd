#pragma once

#include "api/call.h"
#include "control/builds/blob.h"

/* Reads an optional member in normal form. *ret stays NULL if it is absent, and is null for null.
 */
bool api_read_template_policy(const json_t *body, json_t **ret, GError **error);
/* A BlobSource that gives the body of the HttpExchange's request. */
bool api_relay_blob(BlobSink *sink, void *exchange, GError **error);
