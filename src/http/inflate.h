/* A request's body with its Content-Encoding undone, as a stream. */
#pragma once

#include "http/server.h"

typedef struct Inflater Inflater;

/* An encoding other than gzip or none is ERROR_INVALID. */
Inflater *inflater_new(HttpExchange *exchange, GError **error);
void inflater_free(Inflater *inflater);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Inflater, inflater_free)
/* As http_read, with the Inflater as `data`.
 * Data that is damaged or cut short is ERROR_INVALID. */
ssize_t inflater_read(void *buffer, size_t size, void *data, GError **error);
