/* Applies the credential rules to an exchange: secrets go into the request, and are kept out of
 * the response. */
#pragma once

#include "gateway/flow.h"
#include "gateway/mask.h"
#include "http/head.h"

/* Sets the headers that the flow's rules give this request, records that, and adds the secrets to
 * `mask`. Call it only once the upstream is verified. A failure is recorded, and has the code of
 * secret.lease; the request must then not be sent. */
bool inject_credentials(const Flow *flow, HttpHead *request, Mask *mask, GError **error);

/* For a connection that has carried a secret: asks for a response that can be searched. */
void inject_guard_request(HttpHead *request);
/* Masks the headers, and refuses a response whose body cannot be searched. */
bool inject_guard_response(HttpHead *response, const Mask *mask, GError **error);
