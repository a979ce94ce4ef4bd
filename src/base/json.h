/* Strict JSON over jansson. */
#pragma once

#include "base/error.h"

#include <inttypes.h>

/* `auto_json json_t *value = ...`; hand it on with g_steal_pointer(&value). */
#define auto_json __attribute__((cleanup(json_decrefp)))

/* Refuses duplicate keys, NUL and bad UTF-8 with ERROR_INVALID. */
json_t *json_parse(const void *data, size_t size, GError **error);
/* For a client's, guest's or image's document. Parsed, `{}` takes eighty times its bytes, so this
 * first refuses one with too many values, or too deep a nesting. */
#define JSON_VALUES_MAX 65536
#define JSON_DEPTH_MAX 64
json_t *json_parse_untrusted(const void *data, size_t size, GError **error);
/* One line of JSON, to be freed with g_free. */
char *json_format(const json_t *value);
/* A string from bytes that may not be UTF-8 (bad ones become U+FFFD); null for NULL. */
json_t *json_text(const char *text);
/* Takes `value`, and appends it unless the array has an equal one. */
void json_array_add_once(json_t *array, json_t *value);

/* For documents of our own: NULL or 0 if the member is absent or of another type. */
const char *json_get_string(const json_t *object, const char *key);
int64_t json_get_int(const json_t *object, const char *key);
bool json_get_bool(const json_t *object, const char *key);

/* For a peer's documents. An absent or null member leaves *ret alone, unless it is required. A
 * wrong type is ERROR_SHAPE, a number out of range ERROR_INVALID. Results are borrowed. */
typedef enum {
    JSON_OPTIONAL,
    JSON_REQUIRED,
} JsonNeed;
bool json_read_string(const json_t *object, const char *key, JsonNeed need, const char **ret,
                      GError **error);
bool json_read_int(const json_t *object, const char *key, JsonNeed need, int64_t min, int64_t max,
                   int64_t *ret, GError **error);
bool json_read_bool(const json_t *object, const char *key, JsonNeed need, bool *ret,
                    GError **error);
bool json_read_object(const json_t *object, const char *key, JsonNeed need, json_t **ret,
                      GError **error);
bool json_read_array(const json_t *object, const char *key, JsonNeed need, json_t **ret,
                     GError **error);
/* Refuses a member whose name is not in the NULL-terminated `known`. */
bool json_check_members(const json_t *object, const char *const *known, GError **error);
