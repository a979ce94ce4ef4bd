/* Applies the credential rules to a request. */
#pragma once

#include "gateway/net/flow.h"
#include "gateway/secret/mask.h"
#include "http/head.h"

/* Sets the headers that the flow's rules give this request, records that, and adds the secrets to
 * `mask`. Call it only once the upstream is verified. A failure is recorded, and has the code of
 * secret.lease; the request must then not be sent. */
bool inject_credentials(const Flow *flow, HttpHead *request, Mask *mask, GError **error);
