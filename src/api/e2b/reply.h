/* What E2B's routes share in reading requests and writing replies. */
#pragma once

#include "api/call.h"
#include "control/operation/operation.h"

/* The lowest that opens every feature of the SDKs. */
#define E2B_ENVD_VERSION "0.6.4"
#define E2B_OPERATION_TIMEOUT MINUTES(10)

/* {code: <status>, message} */
json_t *e2b_error_to_json(const GError *error);
void e2b_respond_error(HttpExchange *exchange, const GError *error);

/* If the error is that there is no room for more `things` now, gives it the status and the words on
 * which clients such as Harbor wait and try again. Returns false. */
bool e2b_fail_if_full(const char *things, GError **error);

/* ERROR_INVALID if `object` has one of the NULL-terminated `fields`. An empty list is none. */
bool e2b_refuse_fields(const json_t *object, const char *const *fields, GError **error);
/* The body's `timeout`, in microseconds. *ret holds the default, or 0 if it is required. */
bool e2b_read_timeout(const ApiCall *call, int64_t *ret, GError **error);
/* The body's `pausedRetentionSeconds`, in microseconds; 0 for none. */
bool e2b_read_retention(const ApiCall *call, int64_t *ret, GError **error);
/* The body's `cpuCount` and `memoryMB`. What is absent stays as it is. */
bool e2b_read_shape(const ApiCall *call, Shape *ret, GError **error);
/* An absent parameter leaves *ret alone. */
bool e2b_query_int(const ApiCall *call, const char *name, int64_t min, int64_t max, int64_t *ret,
                   GError **error);
/* Takes `operation`, and waits for it to succeed. NULL returns false. */
bool e2b_await(Operation *operation, GError **error);

/* ?limit=&nextToken= in; an array, and X-Next-Token, out. */
typedef struct {
    int64_t limit;
    char *token; /* the key of the last item on the page before, or NULL */
} E2bPage;

void e2b_page_done(E2bPage *page);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(E2bPage, e2b_page_done)
bool e2b_page_read(const ApiCall *call, E2bPage *ret, GError **error);
/* Takes `rows`, whose `id` is their key, and sends what `show` makes of the first of them. NULL
 * returns false. */
bool e2b_page_respond(ApiCall *call, const E2bPage *page, json_t *rows,
                      json_t *(*show)(const json_t *row));
