/* What the routes that stream a sandbox's files share with those of a volume's. */
#pragma once

#include "api/call.h"
#include "control/files/tar.h"

/* The query's `path`, which must be there. */
bool api_query_path(const ApiCall *call, char **ret, GError **error);
/* Sets the mode, and PUT_MODE, from the query's `mode`. */
bool api_query_mode(const ApiCall *call, FilePut *put, GError **error);
/* Refuses the headers that would make a PUT of a file mean something else. The one condition that
 * it takes is `If-None-Match: *`, unless `ret_is_exclusive` is NULL. */
bool api_check_plain_put(const ApiCall *call, bool *ret_is_exclusive, GError **error);
/* Gives the status 412 to an exclusive PUT that found its name taken. Returns false. */
bool api_fail_put(bool is_exclusive, GError **error);

/* A FileSource and a FileSink of an HttpExchange. */
ssize_t api_receive_bytes(void *buffer, size_t size, void *exchange, GError **error);
bool api_send_bytes(const void *bytes, size_t size, void *exchange, GError **error);
/* A FileSink of an ApiCall, which begins the response with the first bytes. */
bool api_send_archive(const void *bytes, size_t size, void *data, GError **error);

bool api_respond_written(ApiCall *call, const char *path, int64_t size);
bool api_respond_unpacked(ApiCall *call, TarTotals totals);
