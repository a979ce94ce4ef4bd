/* The OpenAPI description in openapi/ is also the list of what a request may hold. The router
 * refuses each query parameter and each field of a JSON body that it does not name, so a handler
 * never ignores one. Only names are checked here; types and values are the handler's business.
 *
 * An object whose schema has `properties` takes only those, unless `additionalProperties` allows
 * more. $ref, allOf, anyOf and oneOf add their names together. A route with no description, such
 * as E2B's or a proxy, passes every check. */
#pragma once

#include "base/json.h"
#include "http/head.h"

/* All the parts as one document. It is shared: do not change it. */
json_t *description_document(void);

/* `method` and `path` are the route's, with its {parameters}. */
bool description_check_query(const char *method, const char *path, const HttpHead *request,
                             GError **error);
bool description_check_body(const char *method, const char *path, const json_t *body,
                            GError **error);
/* True if the route is described, and with no request body. */
bool description_forbids_body(const char *method, const char *path);
/* For JSON that arrives by another way: `name` is one of components/schemas. */
bool description_check_fields(const char *name, const json_t *value, GError **error);
