/* Errors as clients of the native API see them. */
#pragma once

#include "http/server.h"

typedef enum {
    PLANE_MANAGEMENT,
    PLANE_DATA,
} ApiPlane;

int api_error_status(const GError *error);
const char *api_error_code(const GError *error, ApiPlane plane);
/* {code, message, retryable, details: [{key, value}]}; the data plane omits empty details. */
json_t *api_error_to_json(const GError *error, ApiPlane plane);
/* Answers in the plane's envelope. */
void api_error_respond(HttpExchange *exchange, const GError *error, ApiPlane plane,
                       const char *request_id);

/* Each overrides what the error's code implies. */
void api_error_set_status(GError **error, int status);
void api_error_set_code(GError **error, const char *code);
void api_error_set_retryable(GError **error, bool is_retryable);
