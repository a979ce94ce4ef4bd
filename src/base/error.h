/* The one error convention. A function that can fail returns false, NULL or -1 and sets a GError
 * of this domain. Callers add context on the way up; the top reports it once. Messages start in
 * lower case, name the cause, and are fit to show to a user. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

typedef enum {
    ERROR_INTERNAL,
    ERROR_INVALID,   /* a value that is not allowed */
    ERROR_SHAPE,     /* JSON with a missing member, or one of the wrong type */
    ERROR_TOO_LARGE, /* a message past its size limit */
    ERROR_UNAUTHORIZED,
    ERROR_FORBIDDEN,
    ERROR_NOT_FOUND,
    ERROR_CONFLICT,
    ERROR_IDEMPOTENCY_CONFLICT,
    ERROR_PRECONDITION,
    ERROR_QUOTA,
    ERROR_RATE_LIMITED,
    ERROR_CAPACITY,    /* no memory or disk for it now */
    ERROR_UNAVAILABLE, /* a peer cannot be reached; worth another try */
    ERROR_TIMEOUT,
    ERROR_CLOSED,   /* the peer ended the connection too soon */
    ERROR_PROTOCOL, /* the peer broke the protocol */
} ErrorCode;

#define SPACE_ERROR (space_error_quark())
GQuark space_error_quark(void);

void error_set(GError **error, ErrorCode code, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Appends the text of errno. A full disk is ERROR_CAPACITY; all else is ERROR_INTERNAL. */
void error_set_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Puts "<context>: " before the message. */
void error_prefix(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* The same as expressions that are false, for `return fail(...)`. */
#define fail(...) (error_set(__VA_ARGS__), false)
#define fail_errno(...) (error_set_errno(__VA_ARGS__), false)
#define fail_prefix(...) (error_prefix(__VA_ARGS__), false)

/* An error of another domain, such as GLib's own, counts as ERROR_INTERNAL. */
ErrorCode error_code(const GError *error);
static inline bool error_is(const GError *error, ErrorCode code)
{
    return error && error_code(error) == code;
}

/* Details are ordered pairs for programs, such as reason=sandbox_not_running. */
void error_add_detail(GError **error, const char *key, const char *value);
const char *error_detail(const GError *error, const char *key);
/* A borrowed object of strings, or NULL. */
json_t *error_details(const GError *error);
