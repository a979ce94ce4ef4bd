/* Requests that the server answers with an operation. */
#pragma once

#include "client/client.h"

/* Sends the request; the result is the Accepted object. Returns within a few seconds. */
json_t *operation_start(Client *client, const char *method, const char *path, const json_t *body,
                        GError **error);
/* The operation once it has succeeded; else its reason as the error. */
json_t *client_operation_wait(Client *client, const json_t *accepted, GError **error);
/* Both steps, for "/v1/sandboxes/<id><suffix>". */
json_t *operation_run(Client *client, const char *method, const char *sandbox_id,
                      const char *suffix, const json_t *body, GError **error);
