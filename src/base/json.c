#include "base/json.h"

#include <string.h>

json_t *json_parse(const void *data, size_t size, GError **error)
{
    json_error_t problem;
    json_t *value = json_loadb(data ? data : "", size, JSON_REJECT_DUPLICATES, &problem);
    if (!value)
        error_set(error, ERROR_INVALID, "bad JSON at line %d, column %d: %s", problem.line,
                  problem.column, problem.text);
    return value;
}

/* The closing quote of the string that `start` opens, or `end`. */
static const char *string_end(const char *start, const char *end)
{
    for (const char *at = start; (at = memchr(at + 1, '"', (size_t)(end - at - 1)));) {
        const char *escapes = at;
        while (escapes[-1] == '\\')
            escapes--;
        if ((at - escapes) % 2 == 0)
            return at;
    }
    return end;
}

/* What is malformed is left to the parser, which stops there. */
static bool check_structure(const char *text, size_t size, GError **error)
{
    int values = 0;
    int depth = 0;
    for (size_t i = 0; i < size && depth >= 0; i++) {
        bool opens = text[i] == '[' || text[i] == '{';
        depth += opens - (text[i] == ']' || text[i] == '}');
        values += opens || text[i] == ',';
        if (depth > JSON_DEPTH_MAX)
            return fail(error, ERROR_INVALID, "the JSON is nested over %d deep", JSON_DEPTH_MAX);
        if (values > JSON_VALUES_MAX)
            return fail(error, ERROR_INVALID, "the JSON has over %d values", JSON_VALUES_MAX);
        if (text[i] == '"')
            i = (size_t)(string_end(text + i, text + size) - text);
    }
    return true;
}

json_t *json_parse_untrusted(const void *data, size_t size, GError **error)
{
    return check_structure(data, size, error) ? json_parse(data, size, error) : NULL;
}

char *json_format(const json_t *value)
{
    return json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
}

void json_array_add_once(json_t *array, json_t *value)
{
    auto_json json_t *taken = value;
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_array_get(array, i), taken))
            return;
    json_array_append(array, taken);
}

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}

const char *json_get_string(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

int64_t json_get_int(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

bool json_get_bool(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

/* JSON_TRUE stands for both booleans. */
static bool read_member(const json_t *object, const char *key, JsonNeed need, json_type type,
                        json_t **ret, GError **error)
{
    static const char *const type_names[] = {
        [JSON_OBJECT] = "an object",   [JSON_ARRAY] = "an array",     [JSON_STRING] = "a string",
        [JSON_INTEGER] = "an integer", [JSON_TRUE] = "true or false",
    };
    json_t *value = json_object_get(object, key);
    if (!value || json_is_null(value))
        return need == JSON_OPTIONAL || fail(error, ERROR_SHAPE, "`%s` is required", key);
    if ((json_is_boolean(value) ? JSON_TRUE : json_typeof(value)) != type)
        return fail(error, ERROR_SHAPE, "`%s` must be %s", key, type_names[type]);
    *ret = value;
    return true;
}

bool json_read_string(const json_t *object, const char *key, JsonNeed need, const char **ret,
                      GError **error)
{
    json_t *value = NULL;
    if (!read_member(object, key, need, JSON_STRING, &value, error))
        return false;
    if (value)
        *ret = json_string_value(value);
    return true;
}

bool json_read_int(const json_t *object, const char *key, JsonNeed need, int64_t min, int64_t max,
                   int64_t *ret, GError **error)
{
    json_t *value = NULL;
    if (!read_member(object, key, need, JSON_INTEGER, &value, error))
        return false;
    if (!value)
        return true;
    int64_t number = json_integer_value(value);
    if (number < min || number > max)
        return fail(error, ERROR_INVALID, "`%s` must be from %" PRId64 " to %" PRId64, key, min,
                    max);
    *ret = number;
    return true;
}

bool json_read_bool(const json_t *object, const char *key, JsonNeed need, bool *ret, GError **error)
{
    json_t *value = NULL;
    if (!read_member(object, key, need, JSON_TRUE, &value, error))
        return false;
    if (value)
        *ret = json_is_true(value);
    return true;
}

bool json_read_object(const json_t *object, const char *key, JsonNeed need, json_t **ret,
                      GError **error)
{
    return read_member(object, key, need, JSON_OBJECT, ret, error);
}

bool json_read_array(const json_t *object, const char *key, JsonNeed need, json_t **ret,
                     GError **error)
{
    return read_member(object, key, need, JSON_ARRAY, ret, error);
}

bool json_check_members(const json_t *object, const char *const *known, GError **error)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach ((json_t *)object, key, value)
        if (!g_strv_contains(known, key))
            return fail(error, ERROR_SHAPE, "unknown field `%.64s`", key);
    return true;
}
