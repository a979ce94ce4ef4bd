#include "base/error.h"

#include <errno.h>

typedef struct {
    json_t *details;
} SpaceErrorPrivate;

static void space_error_private_init(SpaceErrorPrivate *extra)
{
    extra->details = NULL;
}

static void space_error_private_copy(const SpaceErrorPrivate *from, SpaceErrorPrivate *to)
{
    to->details = json_deep_copy(from->details);
}

static void space_error_private_clear(SpaceErrorPrivate *extra)
{
    json_decref(extra->details);
}

G_DEFINE_EXTENDED_ERROR(SpaceError, space_error)

#define FORMAT_INTO(text, format)                                                                  \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    g_autofree char *(text) = g_strdup_vprintf(format, arguments);                                 \
    va_end(arguments)

void error_set(GError **error, ErrorCode code, const char *format, ...)
{
    FORMAT_INTO(message, format);
    g_set_error_literal(error, SPACE_ERROR, code, message);
}

void error_set_errno(GError **error, const char *format, ...)
{
    int cause = errno;
    FORMAT_INTO(message, format);
    error_set(error, cause == ENOSPC || cause == EDQUOT ? ERROR_CAPACITY : ERROR_INTERNAL, "%s: %s",
              message, g_strerror(cause));
    errno = cause;
}

void error_prefix(GError **error, const char *format, ...)
{
    FORMAT_INTO(context, format);
    g_prefix_error(error, "%s: ", context);
}

ErrorCode error_code(const GError *error)
{
    return error->domain == SPACE_ERROR ? (ErrorCode)error->code : ERROR_INTERNAL;
}

void error_add_detail(GError **error, const char *key, const char *value)
{
    if (!error || !*error || (*error)->domain != SPACE_ERROR)
        return;
    SpaceErrorPrivate *extra = space_error_get_private(*error);
    if (!extra->details)
        extra->details = json_object();
    g_autofree char *text = value ? g_utf8_make_valid(value, -1) : NULL;
    json_object_set_new(extra->details, key, json_pack("s?", text));
}

json_t *error_details(const GError *error)
{
    return error->domain == SPACE_ERROR ? space_error_get_private(error)->details : NULL;
}

const char *error_detail(const GError *error, const char *key)
{
    return json_string_value(json_object_get(error_details(error), key));
}
